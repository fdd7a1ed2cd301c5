// The circular functions and their inverses. Their series are Taylor's.

#include <cmath>
#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/reals.h"
#include "codegen/math/variables.h"

namespace treadle::math {
namespace {

constexpr Precise kHalfPi{1.5707963267948966, 6.123233995736766e-17};

// In hex, from the point on.
constexpr std::string_view kQuarterPi = "c90fdaa22168c234c4c6628b80dc1cd12902";
constexpr std::string_view kTwoOverPi =
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1921cfe1deb1c"
    "b129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f"
    "6d367ecf27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6babf0cfbc20";

/// The whole number that `count` bits of `hex` make, from bit `first` on.
double bits_of(std::string_view hex, int first, int count) {
  double number = 0;
  for (int bit = first; bit < first + count; ++bit) {
    const char digit = hex.at(bit / 4);
    number = 2 * number + (((digit <= '9' ? digit - '0' : digit - 'a' + 10) >> (3 - bit % 4)) & 1);
  }
  return number;
}

/// An angle as `turns * pi / 2 + rest`, where `turns` is whole, and right but for a multiple of 4.
struct Reduced {
  Expr turns;
  Pair rest;
};

/// Subtracts pi / 2 in four parts, whose products with `turns` are exact but for the last.
Reduced reduce_moderate(const Expr& size) {
  const int digits = Format(size).half_digits();
  const Expr turns = nearest(size * real(size, 2 / std::numbers::pi));
  const auto part = [&](int position, int count) {
    const int first = position * digits;
    return turns * real(size, -std::ldexp(bits_of(kQuarterPi, first, count), 1 - first - count));
  };
  const Pair rest = exact_sum(size + part(0, digits) + part(1, digits), part(2, digits));
  return {turns, exact_sum(rest.high, rest.low + part(3, 2 * digits))};
}

/// Adds an exact term to a number of quarter turns, and keeps the rest within a half.
Reduced add_turns(const Reduced& sum, const Expr& term) {
  const Expr small = term - nearest(term * real(term, 0.25)) * 4;
  const Pair total = exact_sum(sum.rest.high, small);
  const Expr whole = nearest(total.high);
  return {sum.turns + whole, exact_sum(total.high - whole, total.low + sum.rest.low)};
}

/// Payne and Hanek's way: multiplies by just those digits of 2 / pi that neither make whole circles nor are negligible.
/// It leaves the answer in `result`, whose members are variables.
Stmt reduce_large(const Expr& size, const Reduced& result) {
  const Format format(size);
  const int digits = format.half_digits();
  const int steps = format.terms(9, 8);
  std::vector<Expr> pieces((format.bias - format.fraction_bits - 2) / digits + steps);
  for (int i = 0; i < std::ssize(pieces); ++i) pieces[i] = real(size, bits_of(kTwoOverPi, i * digits, digits));
  Variables variables;
  const Buffer table = variables.add_array("two_over_pi", pieces);

  // The size is a whole `significand` times 2^exponent.
  const Expr bits = as(format.word, size);
  const int64_t whole_field = format.bias + format.fraction_bits;
  const Expr significand = as(format.type, (bits & format.fraction_mask()) | (whole_field << format.fraction_bits));
  const Expr exponent = to(kInt32, bits >> format.fraction_bits) - whole_field;

  const Var step("step");
  const Expr position = binary(BinaryOp::div, maximum(exponent - 2, 0), digits) + step;
  const Expr field = maximum(exponent - (position + 1) * digits + format.bias, 0);
  const Expr piece = Expr(Load{table, {position}}) * as(format.type, to(format.word, field) << format.fraction_bits);
  const Var half("half");
  const Expr upper = upper_half(significand);
  const Reduced next = add_turns(result, select(eq(half, 0), upper, significand - upper) * piece);
  const auto become = [&](const Reduced& value) {
    return Variables::assign(
        {{result.turns, value.turns}, {result.rest.high, value.rest.high}, {result.rest.low, value.rest.low}});
  };
  const Expr zero = real(size, 0);
  return variables.around({become({zero, {zero, zero}}),
                           For{step, constant(kInt32, steps), For{half, constant(kInt32, 2), become(next)}},
                           become({result.turns, result.rest * kHalfPi.like(size)})});
}

double alternating(int k) { return k % 2 == 0 ? 1 : -1; }

// For |r| <= pi / 4.
Expr sine(const Pair& r) {
  const Expr square = r.high * r.high;
  const Expr rest =
      series(Format(square).terms(4, 8), [](int k) { return -alternating(k) / factorial(2 * k + 3); }, square);
  return r.high + fused(r.high * square, rest, r.low);
}

Expr cosine(const Pair& r) {
  const Expr square = r.high * r.high;
  const Expr rest =
      series(Format(square).terms(4, 7), [](int k) { return alternating(k) / factorial(2 * k + 4); }, square);
  const Pair leading = ordered_sum(real(square, 1), square * real(square, -0.5));
  return leading.high + fused(square * square, rest, leading.low - r.high * r.low);
}

Expr has_sign(const Expr& x) { return lt(as(int_type(x.type().bits), x), 0); }

/// The angle is a multiple of pi / 4, plus or minus one whose tangent is at most tan(pi / 8).
Expr atan2(const Expr& y, const Expr& x) {
  const Expr is_steep = gt(magnitude(y), magnitude(x));
  const Expr small = magnitude(select(is_steep, x, y));
  const Expr large = magnitude(select(is_steep, y, x));
  const Expr slope = select(eq(large, 0), small, select(eq(small, large), real(x, 1), small / large));
  const Expr is_diagonal = gt(slope, real(x, std::numbers::sqrt2 - 1));
  const Expr t = select(is_diagonal, (slope - 1) / (slope + 1), slope);
  const Expr rest = series(Format(x).terms(9, 20), [](int k) { return -alternating(k) / (2 * k + 3); }, t * t);
  const Expr angle = fused(t * (t * t), rest, t);

  Expr turns = select(is_diagonal, real(x, 0.5), real(x, 0));
  turns = select(is_steep, real(x, 1) - turns, turns);
  turns = select(has_sign(x), real(x, 2) - turns, turns);
  const Pair half_pi = kHalfPi.like(x);
  const Expr size =
      fused(turns, half_pi.high, fused(turns, half_pi.low, select(eq(is_steep, has_sign(x)), angle, -angle)));
  return select(either(is_nan(x), is_nan(y)), real(x, kNaN), with_sign_of(y, size));
}

}  // namespace

Stmt trigonometric(const Call& call) {
  const Expr& x = call.operands[0];
  const Expr size = magnitude(x);
  const Reduced moderate = reduce_moderate(size);
  Variables variables;
  const Reduced angle{variables.add("turns", moderate.turns),
                      {variables.add("high", moderate.rest.high), variables.add("low", moderate.rest.low)}};

  const Expr turns = to(kInt32, angle.turns) + (call.intrinsic == Intrinsic::cos ? 1 : 0);
  const Expr is_odd = ne(turns & 1, 0);
  const Expr s = sine(angle.rest);
  const Expr c = cosine(angle.rest);
  const bool is_tangent = call.intrinsic == Intrinsic::tan;
  const Expr value = is_tangent ? select(is_odd, c, s) / select(is_odd, s, c) : select(is_odd, c, s);
  Expr is_negated = is_tangent ? is_odd : ne(turns & 2, 0);
  if (call.intrinsic != Intrinsic::cos) is_negated = ne(is_negated, has_sign(x));

  const Expr is_large = gt(size, real(x, std::ldexp(1, Format(x).terms(10, 20))));
  return sequence(
      {If{either(is_nan(x), is_infinite(x)), Evaluate{real(x, kNaN)}},
       variables.around({If{is_large, reduce_large(size, angle)}, Evaluate{select(is_negated, -value, value)}})});
}

std::optional<Expr> inverse_trigonometric(const Call& call) {
  const Expr& x = call.operands[0];
  const auto angle = [](const Expr& up, const Expr& along) { return treadle::call(Intrinsic::atan2, {up, along}); };
  const auto other_side = [&] { return root((real(x, 1) - x) * (x + 1)); };
  switch (call.intrinsic) {
    case Intrinsic::atan2: return atan2(x, call.operands[1]);
    case Intrinsic::atan: return angle(x, real(x, 1));
    case Intrinsic::asin: return angle(x, other_side());
    case Intrinsic::acos: return angle(other_side(), x);
    default: return std::nullopt;
  }
}

}  // namespace treadle::math
