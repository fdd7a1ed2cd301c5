// Powers and logarithms, and the functions that are made of them. Their series are Taylor's.

#include <cmath>
#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/reals.h"

namespace treadle::math {
namespace {

constexpr Precise kLn10{2.302585092994046, -2.1707562233822494e-16};
constexpr Precise kLog2E{1.4426950408889634, 2.0355273740931033e-17};
constexpr Precise kLog10E{0.4342944819032518, 1.098319650216765e-17};
constexpr Precise kTwoThirds{0.6666666666666666, 3.700743415417188e-17};

// (1 - erf(x)) * e^(x^2) in (x - 3) / (x + 3), for x in [1, 6]: a Chebyshev fit
constexpr double kErfTail[] = {0.17900115118138996,    -0.32623356004303716,  0.24560380171233195,
                               -0.15011593650078744,   0.07166583719774874,   -0.024392499318273194,
                               0.004269136347508256,   0.0007077464443901538, -0.0005970623517093284,
                               4.525472635483354e-05,  6.406182073530546e-05, -1.284889451252353e-05,
                               -8.008021319412685e-06, 2.023603179641757e-06, 1.2801900862962662e-06};

/// Beyond this, e^x is zero or infinite. Within it, `scale` can reach every power.
double exponent_limit(const Expr& x) { return Format(x).bias + 1; }

/// e^x as `(1 + fraction) * 2^n`, with n as `scale` takes it.
struct Power {
  Expr fraction;
  Expr rounded;

  Expr times_two_to_the(int shift) const { return scale(fraction + 1, shift == 0 ? rounded : rounded + shift); }
};

/// `low` may be absent.
Power power_of_e(const Expr& high, const Expr& low = {}) {
  const Expr x = within(exponent_limit(high), high);
  const Expr rounded = fused(x, real(x, std::numbers::log2e), rounder(x));
  const Expr n = rounded - rounder(x);
  const Pair ln2 = kLn2.like(x);
  const Expr correction = low ? fused(n, -ln2.low, select(eq(x, high), low, real(x, 0))) : n * -ln2.low;
  const Pair r = exact_sum(fused(n, -ln2.high, x), correction);
  const Expr rest = series(Format(x).terms(6, 12), [](int k) { return 1 / factorial(k + 2); }, r.high);
  return {r.high + fused(r.high * r.high, rest, r.low), rounded};
}

Expr exp(const Pair& x) { return power_of_e(x.high, x.low).times_two_to_the(0); }

/// `ln_base` is the natural logarithm of the base.
Expr exp_in_base(const Precise& ln_base, const Expr& x) {
  return exp(ln_base.like(x) * within(2 * exponent_limit(x), x));
}

Expr expm1(const Expr& x) {
  const Power power = power_of_e(x);
  const Expr whole = scale(real(x, 1), power.rounded);
  const Expr ordinary = fused(whole, power.fraction, whole - 1);
  return select(eq(x, 0), x, select(gt(x, Format(x).fraction_bits), power.times_two_to_the(0), ordinary));
}

/// ln(1 + f) is 2 atanh(s), where s = f / (2 + f).
Pair precise_log(const Expr& x) {
  const auto [f, exponent] = near_one(x);
  const Pair divisor = ordered_sum(real(x, 2), f);
  const Expr upper = upper_half(divisor.high);
  const Expr guess = upper_half(f / divisor.high);
  const Expr excess = (f - guess * upper) - guess * ((divisor.high - upper) + divisor.low);
  const Pair s = ordered_sum(guess, excess / divisor.high);
  const Pair square = s * s;
  const Expr tail = square.high * series(Format(x).terms(5, 11), [](int k) { return 2.0 / (2 * k + 5); }, square.high);
  const Pair cubic = square * s * (kTwoThirds.like(x) + Pair{tail, real(x, 0)});
  return kLn2.like(x) * exponent + (Pair{s.high * 2, s.low * 2} + cubic);
}

Expr log_in_base(const Precise& log_e, const Expr& x) {
  return unless_logarithm_is_special(x, (precise_log(x) * log_e.like(x)).rounded());
}

Expr log1p(const Expr& x) {
  const Pair sum = exact_sum(real(x, 1), x);
  const Pair log = precise_log(sum.high);
  const Expr lost = sum.low / sum.high;
  const Expr ordinary = log.high + (log.low + fused(lost * lost, real(x, -0.5), lost));
  return select(eq(sum.high, 1), x, unless_logarithm_is_special(sum.high, ordinary));
}

Expr pow(const Expr& x, const Expr& y) {
  const Expr base = magnitude(x);
  // An exponent this large already takes the neighbours of 1 out of range.
  const Expr ordinary = exp(precise_log(base) * within(std::ldexp(1, Format(x).fraction_bits + 13), y));
  const Expr extreme = select(eq(eq(base, 0), lt(y, 0)), real(x, kInfinity), real(x, 0));
  const Expr size = select(either(eq(base, 0), is_infinite(x)), extreme, ordinary);
  const Expr is_whole = eq(nearest(y), y);
  const Expr is_odd = both(is_whole, ne(nearest(y * real(y, 0.5)) * 2, y));
  const Expr is_complex = both(both(lt(x, 0), negation(is_infinite(x))), negation(is_whole));
  const Expr has_none = either(is_complex, either(is_nan(x), is_nan(y)));
  return select(either(eq(y, 0), eq(x, 1)), real(x, 1),
                select(has_none, real(x, kNaN), select(is_odd, with_sign_of(x, size), size)));
}

Expr sinh(const Expr& x) {
  const Expr size = magnitude(x);
  const Expr growth = call(Intrinsic::expm1, {size});
  const Expr moderate = (growth + growth / (growth + 1)) * real(x, 0.5);
  return with_sign_of(x, select(gt(size, Format(x).half_digits()), power_of_e(size).times_two_to_the(-1), moderate));
}

Expr cosh(const Expr& x) {
  const Expr half = power_of_e(magnitude(x)).times_two_to_the(-1);
  return half + real(x, 0.25) / half;
}

Expr tanh(const Expr& x) {
  const Expr growth = call(Intrinsic::expm1, {at_most(20, magnitude(x)) * 2});
  return with_sign_of(x, growth / (growth + 2));
}

/// ln(1 + `excess`), or ln(2 `size`) where that is the same and `excess` may have overflowed.
Expr area(const Expr& size, const Expr& excess) {
  const Expr is_large = gt(size, real(size, std::ldexp(1, Format(size).fraction_bits + 2)));
  const Expr log = call(Intrinsic::log1p, {select(is_large, size, excess)});
  return select(is_large, log + real(size, std::numbers::ln2), log);
}

Expr asinh(const Expr& x) {
  const Expr size = magnitude(x);
  return with_sign_of(x, area(size, size + x * x / (root(fused(x, x, real(x, 1))) + 1)));
}

Expr acosh(const Expr& x) {
  const Expr t = x - 1;
  return select(lt(x, 1), real(x, kNaN), area(x, t + root(fused(t, t, t + t))));
}

Expr atanh(const Expr& x) {
  const Expr size = magnitude(x);
  return with_sign_of(x, call(Intrinsic::log1p, {(size + size) / (real(x, 1) - size)}) * real(x, 0.5));
}

Expr erf(const Expr& x) {
  const auto term = [](int k) {
    if (k == 0) return 0.1283791670955126;  // 2 / sqrt(pi) - 1
    return (k % 2 == 0 ? 2 : -2) * std::numbers::inv_sqrtpi / (factorial(k) * (2 * k + 1));
  };
  const Expr size = at_most(6, magnitude(x));
  const Expr near_zero = fused(size, series(18, term, size * size), size);
  const Expr tail = call(Intrinsic::exp, {-(size * size)}) * polynomial(kErfTail, (size - 3) / (size + 3));
  return with_sign_of(x, select(lt(size, 1), near_zero, real(x, 1) - tail));
}

}  // namespace

std::optional<Expr> exponential(const Call& call) {
  const Expr& x = call.operands.front();
  switch (call.intrinsic) {
    case Intrinsic::exp: return power_of_e(x).times_two_to_the(0);
    case Intrinsic::exp2: return exp_in_base(kLn2, x);
    case Intrinsic::exp10: return exp_in_base(kLn10, x);
    case Intrinsic::expm1: return expm1(x);
    case Intrinsic::log: return unless_logarithm_is_special(x, precise_log(x).rounded());
    case Intrinsic::log2: return log_in_base(kLog2E, x);
    case Intrinsic::log10: return log_in_base(kLog10E, x);
    case Intrinsic::log1p: return log1p(x);
    case Intrinsic::pow: return pow(x, call.operands[1]);
    case Intrinsic::sinh: return sinh(x);
    case Intrinsic::cosh: return cosh(x);
    case Intrinsic::tanh: return tanh(x);
    case Intrinsic::asinh: return asinh(x);
    case Intrinsic::acosh: return acosh(x);
    case Intrinsic::atanh: return atanh(x);
    case Intrinsic::erf: return erf(x);
    case Intrinsic::sigmoid: return sigmoid(x, treadle::call(Intrinsic::exp, {-magnitude(x)}));
    default: return std::nullopt;
  }
}

}  // namespace treadle::math
