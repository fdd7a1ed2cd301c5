// Shorthand for writing math functions as expressions, for float32 and float64 alike.
//
// Nothing here relies on a fused multiply-add, or is harmed by one. Sums must not be reordered.

#pragma once

#include <limits>
#include <span>

#include "ir/bits.h"
#include "ir/intrinsic.h"

namespace treadle::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// How the float type of an expression is laid out.
struct Format {
  explicit Format(const Expr& like)
      : type(like.type().element()),
        word(uint_type(type.bits)),
        fraction_bits(type.bits == 32 ? 23 : 52),
        bias(type.bits == 32 ? 127 : 1023) {}

  int64_t fraction_mask() const { return (int64_t{1} << fraction_bits) - 1; }
  /// The product of two numbers of so many digits is exact.
  int half_digits() const { return (fraction_bits + 1) / 2; }
  /// One of two numbers of terms, for float32 and for float64.
  int terms(int few, int many) const { return type.bits == 32 ? few : many; }

  DataType type;
  DataType word;
  int fraction_bits;
  int bias;
};

inline Expr real(const Expr& like, double value) { return float_constant(like.type(), value); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(BinaryOp::div, a, b); }
inline Expr fused(const Expr& a, const Expr& b, const Expr& c) { return call(Intrinsic::fma, {a, b, c}); }
inline Expr magnitude(const Expr& x) { return call(Intrinsic::abs, {x}); }
inline Expr nearest(const Expr& x) { return call(Intrinsic::round, {x}); }
inline Expr root(const Expr& x) { return call(Intrinsic::sqrt, {x}); }
inline Expr is_nan(const Expr& x) { return call(Intrinsic::isnan, {x}); }
inline Expr is_infinite(const Expr& x) { return call(Intrinsic::isinf, {x}); }
inline Expr with_sign_of(const Expr& x, const Expr& size) { return call(Intrinsic::copysign, {size, x}); }

// These keep a NaN, and are one instruction each.
inline Expr at_most(double limit, const Expr& x) { return select(gt(x, real(x, limit)), real(x, limit), x); }
inline Expr at_least(double limit, const Expr& x) { return select(lt(x, real(x, limit)), real(x, limit), x); }
inline Expr within(double limit, const Expr& x) { return at_least(-limit, at_most(limit, x)); }

/// The coefficients run from the constant term up.
Expr polynomial(std::span<const double> coefficients, const Expr& x);
/// The first `count` terms of a power series.
Expr series(int count, double (*coefficient)(int), const Expr& x);
double factorial(int n);

/// Adding this rounds a number to a whole n, and leaves n plus twice the exponent's bias in the low bits.
Expr rounder(const Expr& like);
/// `value * 2^n`, where `rounded` is n + `rounder`. Two steps reach subnormals and infinity with a single rounding.
Expr scale(const Expr& value, const Expr& rounded);

/// x as `(1 + fraction) * 2^exponent`, where 1 + fraction is in [sqrt(1/2), sqrt(2)]. For a finite x above zero.
struct NearOne {
  Expr fraction;
  Expr exponent;
};
NearOne near_one(const Expr& x);
/// `ordinary`, but for the x whose logarithm is not finite.
Expr unless_logarithm_is_special(const Expr& x, const Expr& ordinary);

/// From `small`, which is e^-|x| and so cannot overflow.
inline Expr sigmoid(const Expr& x, const Expr& small) { return select(lt(x, 0), small, real(x, 1)) / (small + 1); }

/// A number with half as many digits again as its type has: the sum of two floats, of which `low` is far smaller.
struct Pair {
  Expr high;
  Expr low;

  Expr rounded() const { return high + low; }
};

/// A constant, and what a double loses of it.
struct Precise {
  double value;
  double rest;

  /// The high part has `half_digits`.
  Pair like(const Expr& x) const;
};

inline constexpr Precise kLn2{0.6931471805599453, 2.3190468138462996e-17};

/// The leading `half_digits` of x.
Expr upper_half(const Expr& x);
Pair exact_sum(const Expr& a, const Expr& b);
/// The same, if `large` is zero or at least as large as `small`.
Pair ordered_sum(const Expr& large, const Expr& small);
Pair operator+(const Pair& a, const Pair& b);
Pair operator*(const Pair& a, const Pair& b);
Pair operator*(const Pair& a, const Expr& b);

}  // namespace treadle::math
