// The float32 functions that networks spend their time in, without calls or branches.
//
// Each polynomial is a minimax fit for the relative error of the final result, on the range stated beside it. Its
// coefficients run from the constant term up; each was rounded to float32 before the later ones were fitted again.

#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/reals.h"

namespace treadle::math {
namespace {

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

/// For |x| <= 150.
Expr moderate_exp(const Expr& x) {
  const Expr rounded = fused(x, real(x, std::numbers::log2e), rounder(x));
  const Expr n = rounded - rounder(x);
  const Pair ln2 = kLn2.like(x);
  return scale(polynomial(kExp, fused(n, -ln2.low, fused(n, -ln2.high, x))), rounded);
}

/// For |x| <= 200.
Expr moderate_exp2(const Expr& x) {
  const Expr rounded = x + rounder(x);
  return scale(polynomial(kExp2, x - (rounded - rounder(x))), rounded);
}

Expr exp(const Expr& x) { return moderate_exp(within(150, x)); }
Expr exp2(const Expr& x) { return moderate_exp2(within(200, x)); }

/// `combine` makes the result from n and ln(m), where x is m * 2^n.
template <class Combine>
Expr logarithm(const Expr& x, const Combine& combine) {
  const auto [r, n] = near_one(x);
  return unless_logarithm_is_special(x, combine(n, fused(r * r, polynomial(kLog, r), r)));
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

}  // namespace

std::optional<Expr> fitted_float32(const Call& call) {
  if (call.type.element() != kFloat32 || call.operands.empty()) return std::nullopt;
  const Expr& x = call.operands[0];
  switch (call.intrinsic) {
    case Intrinsic::sigmoid: return sigmoid(x, moderate_exp(at_least(-150, -magnitude(x))));
    case Intrinsic::exp: return exp(x);
    case Intrinsic::exp2: return exp2(x);
    case Intrinsic::log: return log(x);
    case Intrinsic::log2: return log2(x);
    case Intrinsic::tanh: return tanh(x);
    case Intrinsic::erf: return erf(x);
    default: return std::nullopt;
  }
}

}  // namespace treadle::math
