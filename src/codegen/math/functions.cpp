// Finds each function's definition. Those that are exact, or nearly, are here.

#include "codegen/math/functions.h"

#include <cmath>

#include "codegen/math/reals.h"
#include "codegen/math/variables.h"

namespace treadle::math {
namespace {

Expr copy_sign(const Expr& size, const Expr& sign) {
  const Format format(size);
  const int top = format.type.bits - 1;
  return as(format.type, as(format.word, magnitude(size)) | ((as(format.word, sign) >> top) << top));
}

/// A number this large has no fraction, so adding it rounds.
Expr round_to_even(const Expr& x) {
  const Expr whole = real(x, std::ldexp(1, Format(x).fraction_bits));
  return select(lt(magnitude(x), whole), with_sign_of(x, (magnitude(x) + whole) - whole), x);
}

Expr next_after(const Expr& x, const Expr& y) {
  const Format format(x);
  const Expr bits = as(format.word, x);
  const Expr least = as(format.word, with_sign_of(y, real(x, 0))) + 1;
  const Expr stepped = select(eq(x, 0), least, select(eq(lt(x, y), gt(x, 0)), bits + 1, bits - 1));
  return select(either(is_nan(x), is_nan(y)), real(x, kNaN), select(eq(x, y), y, as(format.type, stepped)));
}

/// Operands that are far from 1 are scaled, so that their squares are in range.
Expr hypotenuse(const Expr& x, const Expr& y) {
  const int range = Format(x).bias + 1;
  const Expr sum = magnitude(x) + magnitude(y);
  const auto power = [&](int exponent) { return real(x, std::ldexp(1, exponent)); };
  const auto factor = [&](int exponent) {
    const int far = range * 5 / 16;
    return select(gt(sum, power(far)), power(-exponent), select(lt(sum, power(-far)), power(exponent), power(0)));
  };
  const int shift = range * 45 / 64;
  const Expr a = x * factor(shift);
  const Expr b = y * factor(shift);
  return select(either(is_infinite(x), is_infinite(y)), real(x, kInfinity), root(fused(a, a, b * b)) * factor(-shift));
}

/// Long division of the significands, by as many bits a step as their word has to spare.
Stmt remainder(const Expr& x, const Expr& y) {
  const Format format(x);
  const auto take_apart = [&](const Expr& value) {
    const Expr bits = as(format.word, magnitude(value));
    const Expr exponent = maximum(bits >> format.fraction_bits, 1);
    return std::pair(bits - ((exponent - 1) << format.fraction_bits), to(kInt32, exponent));
  };
  const auto [dividend, x_exponent] = take_apart(x);
  const auto [divisor, y_exponent] = take_apart(y);

  Variables variables;
  const Expr rest = variables.add("rest", dividend);
  const Expr gap = variables.add("gap", x_exponent - y_exponent);
  const Expr step = minimum(gap, format.type.bits - format.fraction_bits - 1);
  const Stmt divide = Variables::assign(
      {{rest, binary(BinaryOp::mod, binary(BinaryOp::shift_left, rest, to(format.word, step)), divisor)},
       {gap, gap - step}});
  const Expr exponent = to(format.type, y_exponent - (format.bias + format.fraction_bits));
  const Expr has_none = either(either(is_nan(x), is_nan(y)), either(is_infinite(x), eq(divisor, 0)));
  return sequence({If{has_none, Evaluate{real(x, kNaN)}}, If{lt(magnitude(x), magnitude(y)), Evaluate{x}},
                   variables.around({divide, While{gt(gap, 0), divide},
                                     Evaluate{with_sign_of(x, scale(to(format.type, rest), exponent + rounder(x)))}})});
}

std::optional<Expr> integer_function(Intrinsic function, const Expr& x) {
  const DataType type = x.type();
  const Expr bits = to(uint_type(type.bits), x);
  if (function == Intrinsic::abs) {
    return type.is_signed() ? select(lt(x, 0), to(type, constant(bits.type(), 0) - bits), x) : x;
  }
  if (type == kUInt32 || (function != Intrinsic::popcount && function != Intrinsic::clz)) return std::nullopt;
  const Expr low = call(function, {to(kUInt32, bits)});
  if (type.bits <= 32) return to(type, function == Intrinsic::clz ? low - (32 - type.bits) : low);
  const Expr high = call(function, {to(kUInt32, bits >> 32)});
  return to(type, function == Intrinsic::clz ? select(eq(high, 32), high + low, high) : high + low);
}

std::optional<Expr> expression(const Call& call) {
  const Expr& x = call.operands.front();
  const Expr& y = call.operands.back();
  if (x.type().is_integer()) return integer_function(call.intrinsic, x);
  switch (call.intrinsic) {
    case Intrinsic::isfinite: return negation(either(is_nan(x), is_infinite(x)));
    case Intrinsic::copysign: return copy_sign(x, y);
    case Intrinsic::trunc: return with_sign_of(x, treadle::call(Intrinsic::floor, {magnitude(x)}));
    case Intrinsic::round: return round_to_even(x);
    case Intrinsic::nextafter: return next_after(x, y);
    case Intrinsic::hypot: return hypotenuse(x, y);
    case Intrinsic::rsqrt: return real(x, 1) / root(x);
    default: break;
  }
  if (auto fitted = fitted_float32(call)) return fitted;
  if (auto angle = inverse_trigonometric(call)) return angle;
  return exponential(call);
}

}  // namespace

Stmt definition(const Call& call) {
  if (call.intrinsic == Intrinsic::fmod) return remainder(call.operands[0], call.operands[1]);
  if (call.intrinsic >= Intrinsic::sin && call.intrinsic <= Intrinsic::tan) return trigonometric(call);
  const std::optional<Expr> result = expression(call);
  return result ? Evaluate{*result} : Stmt();
}

// Lowering has done squares.
std::optional<Expr> constant_power(const Call& call) {
  if (call.intrinsic != Intrinsic::pow) return std::nullopt;
  const Expr& x = call.operands[0];
  const auto* power = unbroadcast(call.operands[1]).as<FloatImm>();
  if (!power) return std::nullopt;
  if (power->value == -1) return real(x, 1) / x;
  if (power->value == 1) return x;
  if (power->value == 3) return x * x * x;
  if (power->value != 0.5) return std::nullopt;
  // Unlike sqrt, pow is positive at -0 and at minus infinity.
  return magnitude(select(eq(x, real(x, -kInfinity)), x, root(x)));
}

}  // namespace treadle::math
