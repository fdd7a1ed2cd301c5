// The float32 functions that networks spend their time in, without calls or branches. docs/numerics.md has their
// errors.
//
// Each polynomial is a minimax fit for the relative error of the final result, on the range stated beside it. Its
// coefficients run from the constant term up; each was rounded to float32 before the later ones were fitted again.

#include "codegen/llvm/inline_math.h"

#include <bit>
#include <limits>
#include <numbers>
#include <span>

#include "ir/bits.h"
#include "ir/intrinsic.h"

namespace treadle::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLn2High = static_cast<float>(std::numbers::ln2);
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// e^r and 2^r, for |r| <= ln(2) / 2 and 1 / 2
constexpr double kExp[] = {1, 1, 0.49999994, 0.16666521, 0.041668277, 0.008368687, 0.0013819825};
constexpr double kExp2[] = {1, 0.6931472, 0.24022648, 0.0555036, 0.009618506, 0.0013390806, 0.00015326461};
// (ln(1 + r) - r) / r^2, for 1 + r in [sqrt(1/2), sqrt(2)]
constexpr double kLog[] = {-0.49999988, 0.33333325,  -0.25001606, 0.20002012, -0.16608547,
                           0.14180712,  -0.13246381, 0.12913325,  -0.07624539};
// (tanh(x) - x) / x^3 in x^2, for |x| <= kTanhSeriesEnd
constexpr double kTanh[] = {-0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296};
constexpr double kTanhSeriesEnd = 0.625;
// erf(x) / x - 1 in x^2, for |x| <= 1
constexpr double kErf[] = {0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05};
// log2(1 - erf(1 + t)), for t in [0, 3]
constexpr double kErfTail[] = {-2.6684167, -3.8072214, -1.2164015, -0.059703678, 0.01396715, -0.00240684, 0.0002086994};

/// Adding this rounds a number to a whole n, and leaves n plus twice the exponent's bias in the low bits.
constexpr double kRounder = 0x1.8p23 + 2 * 127;
constexpr int kFractionBits = 23;

Expr real(const Expr& like, double value) { return float_constant(like.type(), value); }
Expr operator/(const Expr& a, const Expr& b) { return binary(BinaryOp::div, a, b); }
Expr fused(const Expr& a, const Expr& b, const Expr& c) { return call(Intrinsic::fma, {a, b, c}); }
Expr magnitude(const Expr& x) { return call(Intrinsic::abs, {x}); }
Expr with_sign_of(const Expr& x, const Expr& size) { return call(Intrinsic::copysign, {size, x}); }

// These keep a NaN, and are one instruction each.
Expr at_most(double limit, const Expr& x) { return select(gt(x, real(x, limit)), real(x, limit), x); }
Expr at_least(double limit, const Expr& x) { return select(lt(x, real(x, limit)), real(x, limit), x); }

Expr polynomial(std::span<const double> coefficients, const Expr& x) {
  const Expr lowest = real(x, coefficients[0]);
  return coefficients.size() == 1 ? lowest : fused(polynomial(coefficients.subspan(1), x), x, lowest);
}

/// `value * 2^n`, where `rounded` is n + kRounder. Two steps reach subnormals and infinity with a single rounding.
Expr scale(const Expr& value, const Expr& rounded) {
  const Expr exponents = as(kUInt32, rounded);
  const Expr half = exponents >> 1;
  return value * as(kFloat32, half << kFractionBits) * as(kFloat32, (exponents - half) << kFractionBits);
}

/// For |x| <= 150.
Expr moderate_exp(const Expr& x) {
  const Expr rounded = fused(x, real(x, std::numbers::log2e), real(x, kRounder));
  const Expr n = rounded - real(x, kRounder);
  return scale(polynomial(kExp, fused(n, real(x, -kLn2Low), fused(n, real(x, -kLn2High), x))), rounded);
}

/// For |x| <= 200.
Expr moderate_exp2(const Expr& x) {
  const Expr rounded = x + real(x, kRounder);
  return scale(polynomial(kExp2, x - (rounded - real(x, kRounder))), rounded);
}

Expr exp(const Expr& x) { return moderate_exp(at_least(-150, at_most(150, x))); }
Expr exp2(const Expr& x) { return moderate_exp2(at_least(-200, at_most(200, x))); }

/// Splits x into m * 2^n with m near 1, and has `combine` make the result from n and ln(m).
template <class Combine>
Expr logarithm(const Expr& x, const Combine& combine) {
  constexpr int kLowestMantissa = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Expr is_subnormal = lt(x, real(x, std::numeric_limits<float>::min()));
  const Expr lifted = as(kInt32, x * real(x, 1 << kFractionBits)) - (kFractionBits << kFractionBits);
  const Expr bits = select(is_subnormal, lifted, as(kInt32, x)) - kLowestMantissa;
  const Expr r = as(kFloat32, (bits & ((1 << kFractionBits) - 1)) + kLowestMantissa) - 1;
  const Expr ordinary = combine(to(kFloat32, bits >> kFractionBits), fused(r * r, polynomial(kLog, r), r));
  const Expr at_or_below_zero =
      select(eq(x, 0), real(x, -kInfinity), real(x, std::numeric_limits<double>::quiet_NaN()));
  return select(gt(x, 0), select(lt(x, real(x, kInfinity)), ordinary, x), at_or_below_zero);
}

Expr log(const Expr& x) {
  return logarithm(x, [](const Expr& n, const Expr& rest) { return fused(n, real(n, std::numbers::ln2), rest); });
}

Expr log2(const Expr& x) {
  return logarithm(x, [](const Expr& n, const Expr& rest) { return fused(rest, real(n, std::numbers::log2e), n); });
}

Expr tanh(const Expr& x) {
  const Expr size = at_most(10, magnitude(x));
  const Expr square = size * size;
  const Expr near_zero = fused(size * square, polynomial(kTanh, square), size);
  const Expr beyond = real(x, 1) - real(x, 2) / (moderate_exp(size + size) + 1);
  return with_sign_of(x, select(lt(size, real(x, kTanhSeriesEnd)), near_zero, beyond));
}

Expr erf(const Expr& x) {
  const Expr size = at_most(4, magnitude(x));
  const Expr near_zero = fused(size, polynomial(kErf, size * size), size);
  const Expr beyond = real(x, 1) - moderate_exp2(polynomial(kErfTail, size - 1));
  return with_sign_of(x, select(lt(size, 1), near_zero, beyond));
}

/// Written in e^-|x|, which cannot overflow.
Expr sigmoid(const Expr& x, bool inlines_exp) {
  const Expr exponent = -magnitude(x);
  const Expr small = inlines_exp ? moderate_exp(at_least(-150, exponent)) : call(Intrinsic::exp, {exponent});
  return select(lt(x, 0), small, real(x, 1)) / (small + 1);
}

/// Only the exponents for which this is as accurate as the function, or nearly. Lowering has done squares.
std::optional<Expr> constant_power(const Expr& x, const Expr& exponent) {
  const auto* power = unbroadcast(exponent).as<FloatImm>();
  if (!power) return std::nullopt;
  if (power->value == -1) return real(x, 1) / x;
  if (power->value == 1) return x;
  if (power->value == 3) return x * x * x;
  if (power->value != 0.5) return std::nullopt;
  // Unlike sqrt, pow is positive at -0 and at minus infinity.
  return magnitude(select(eq(x, real(x, -kInfinity)), x, call(Intrinsic::sqrt, {x})));
}

}  // namespace

std::optional<Expr> inline_math(const Call& node, const Processor& processor) {
  const bool is_inlined = node.type.element() == kFloat32 && processor.has_fma;
  if (node.intrinsic == Intrinsic::sigmoid) return sigmoid(node.operands[0], is_inlined);
  if (node.intrinsic == Intrinsic::pow) return constant_power(node.operands[0], node.operands[1]);
  if (!is_inlined) return std::nullopt;
  switch (node.intrinsic) {
    case Intrinsic::exp: return exp(node.operands[0]);
    case Intrinsic::exp2: return exp2(node.operands[0]);
    case Intrinsic::log: return log(node.operands[0]);
    case Intrinsic::log2: return log2(node.operands[0]);
    case Intrinsic::tanh: return tanh(node.operands[0]);
    case Intrinsic::erf: return erf(node.operands[0]);
    default: return std::nullopt;
  }
}

}  // namespace treadle::cpu
