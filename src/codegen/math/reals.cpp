#include "codegen/math/reals.h"

#include <cmath>
#include <numbers>

namespace treadle::math {

Expr polynomial(std::span<const double> coefficients, const Expr& x) {
  const Expr lowest = real(x, coefficients[0]);
  return coefficients.size() == 1 ? lowest : fused(polynomial(coefficients.subspan(1), x), x, lowest);
}

Expr series(int count, double (*coefficient)(int), const Expr& x) {
  std::vector<double> coefficients(count);
  for (int n = 0; n < count; ++n) coefficients[n] = coefficient(n);
  return polynomial(coefficients, x);
}

double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }

Expr rounder(const Expr& like) {
  const Format format(like);
  return real(like, std::ldexp(1.5, format.fraction_bits) + 2 * format.bias);
}

Expr scale(const Expr& value, const Expr& rounded) {
  const Format format(value);
  const auto power = [&](const Expr& exponent) { return as(format.type, exponent << format.fraction_bits); };
  const Expr exponents = as(format.word, rounded);
  const Expr half = exponents >> 1;
  return value * power(half) * power(exponents - half);
}

NearOne near_one(const Expr& x) {
  const Format format(x);
  const int64_t shift = format.fraction_bits;
  const auto lowest = static_cast<int64_t>(float_to_bits(format.type, std::numbers::sqrt2 / 2));
  const Expr is_subnormal = lt(x, real(x, std::ldexp(1, 1 - format.bias)));
  const Expr lifted = as(format.word, x * real(x, std::ldexp(1, format.fraction_bits))) - (shift << shift);
  const Expr bits = select(is_subnormal, lifted, as(format.word, x)) - lowest;
  const Expr exponent = to(kInt32, as(int_type(format.type.bits), bits) >> shift);
  return {as(format.type, (bits & format.fraction_mask()) + lowest) - 1, to(format.type, exponent)};
}

Expr unless_logarithm_is_special(const Expr& x, const Expr& ordinary) {
  const Expr at_or_below_zero = select(eq(x, 0), real(x, -kInfinity), real(x, kNaN));
  return select(gt(x, 0), select(lt(x, real(x, kInfinity)), ordinary, x), at_or_below_zero);
}

Pair Precise::like(const Expr& x) const {
  const int shift = Format(x).half_digits() - 1 - std::ilogb(value);
  const double high = std::ldexp(std::trunc(std::ldexp(value, shift)), -shift);
  return {real(x, high), real(x, value - high + rest)};
}

Expr upper_half(const Expr& x) {
  const Format format(x);
  const int dropped = format.fraction_bits + 1 - format.half_digits();
  return as(format.type, (as(format.word, x) >> dropped) << dropped);
}

Pair exact_sum(const Expr& a, const Expr& b) {
  const Expr sum = a + b;
  const Expr of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

Pair ordered_sum(const Expr& large, const Expr& small) {
  const Expr sum = large + small;
  return {sum, small - (sum - large)};
}

Pair operator+(const Pair& a, const Pair& b) {
  const Pair sum = exact_sum(a.high, b.high);
  return ordered_sum(sum.high, sum.low + (a.low + b.low));
}

Pair operator*(const Pair& a, const Pair& b) {
  const Expr a_upper = upper_half(a.high);
  const Expr b_upper = upper_half(b.high);
  const Expr a_rest = (a.high - a_upper) + a.low;
  const Expr b_rest = (b.high - b_upper) + b.low;
  return ordered_sum(a_upper * b_upper, fused(a_upper, b_rest, a_rest * b.rounded()));
}

Pair operator*(const Pair& a, const Expr& b) { return a * Pair{b, real(b, 0)}; }

}  // namespace treadle::math
