// Computes on float8, float16 and bfloat16 in float32, and rounds after each operation, as NumPy does.
//
//   C[i] = A[i] * B[i] + h   =>   C[i] = f16(f32(f16(f32(A[i]) * f32(B[i]))) + f32(h))
//
// A float32 has over twice their digits, so +, -, *, / and sqrt still give the correctly rounded result.
// Afterwards a narrow float is only moved, chosen, reinterpreted, or cast to and from float32; a float8 is
// also cast to float16.
// Leaves alone: the sums, differences, products, extremes and casts from integers that the target has instructions for.

#include <cmath>

#include "arith/analyzer.h"
#include "ir/bits.h"
#include "ir/intrinsic.h"
#include "ir/traverse.h"
#include "lower/capabilities.h"
#include "lower/passes.h"

namespace treadle {
namespace {

bool is_narrow(DataType type) { return type.is_float() && type.bits <= 16; }

bool has_instructions_for(DataType type, const Target& target) {
  if (target.kind != TargetKind::cuda || type.bits != 16) return false;
  return type.kind == TypeKind::ieee_float || target.compute_capability() >= 90;
}

bool has_extremes_for(DataType type, const Target& target) {
  return target.kind == TargetKind::cuda && type.bits == 16 && target.compute_capability() >= 80;
}

Expr bits_of(const Expr& value) { return as(uint_type(value.type().bits), value); }

/// How large a float can be, if a look `depth` levels into it shows that it is whole. Otherwise infinity.
double whole_magnitude(const Expr& value, int depth) {
  if (const auto* number = unbroadcast(value).as<FloatImm>(); number && number->value == std::trunc(number->value)) {
    return std::abs(number->value);
  }
  if (const auto* conversion = value.as<Cast>(); conversion && conversion->value.type().is_integer()) {
    return static_cast<double>(Analyzer().bounds(conversion->value).magnitude());
  }
  const auto* node = value.as<Binary>();
  if (!node || node->op > BinaryOp::mul || depth == 0) return INFINITY;
  const double a = whole_magnitude(node->a, depth - 1);
  const double b = whole_magnitude(node->b, depth - 1);
  return node->op == BinaryOp::mul ? std::max(a, 1.0) * std::max(b, 1.0) : a + b;
}

/// A small whole number, such as a quantised weight, lost nothing when it was narrowed.
Expr widen(const Expr& value) {
  const auto* narrowed = value.as<Cast>();
  if (narrowed && value.type().bits == 16 && value.type().is_float() && narrowed->value.type().element() == kFloat32) {
    const int most = value.type().kind == TypeKind::bfloat ? 256 : 2048;
    if (whole_magnitude(narrowed->value, 2) <= most) return narrowed->value;
  }
  return to(kFloat32, value);
}

// Rounding twice goes wrong when the first rounding makes a tie. Rounding to odd first (truncate, and set the last
// bit if anything was lost) never does.

Expr float64_rounded_to_odd(const Expr& value) {
  const Expr nearest = widen(value);
  const Expr restored = cast(value.type(), nearest);
  const Expr overshot = gt(call(Intrinsic::abs, {restored}), call(Intrinsic::abs, {value}));
  const Expr truncated = bits_of(nearest) - to(kUInt32, overshot);
  return reinterpret(nearest.type(), binary(BinaryOp::bit_or, truncated, to(kUInt32, ne(restored, value))));
}

/// Rounds to odd at a bit that is below a bfloat16's digits but within a float32's. One such bit serves 14 binades.
Expr integer_rounded_to_odd(Expr value) {
  constexpr int kFloat32Digits = 24;
  constexpr int kKeptDigits = 10;
  const Wide magnitude = Analyzer().bounds(value).magnitude();
  for (int top = kFloat32Digits; top < value.type().bits && magnitude > Wide{1} << top;
       top += kFloat32Digits - kKeptDigits) {
    const int64_t lost = (int64_t{1} << (top - kKeptDigits)) - 1;
    const Expr sticky = binary(BinaryOp::bit_and, value, lost) + lost;  // carries out if any lost bit is set
    const Expr odd = binary(BinaryOp::bit_and, binary(BinaryOp::bit_or, value, sticky), constant(value.type(), ~lost));
    Expr is_long = ge(value, int64_t{1} << top);
    if (value.type().is_signed()) is_long = either(is_long, le(value, -(int64_t{1} << top)));
    value = select(is_long, odd, value);
  }
  return widen(value);
}

/// A float32 that rounds to the narrow `type` as `value` itself would.
Expr on_the_way_to(DataType type, const Expr& value) {
  if (value.type().element() == kFloat64) return float64_rounded_to_odd(value);
  // An integer that a float32 cannot hold overflows the other narrow floats either way.
  if (value.type().is_integer() && type.kind == TypeKind::bfloat) return integer_rounded_to_odd(value);
  return widen(value);
}

/// The next float32 would round straight back, so this steps the narrow bits.
Expr next_after(const Expr& from, const Expr& toward) {
  const Expr x = widen(from);
  const Expr y = widen(toward);
  const Expr smallest = (bits_of(toward) & (1 << (from.type().bits - 1))) + 1;
  const Expr neighbour = select(eq(lt(x, y), gt(x, 0)), bits_of(from) + 1, bits_of(from) - 1);
  const Expr stepped = reinterpret(from.type(), select(eq(x, 0), smallest, neighbour));
  return select(either(lt(x, y), gt(x, y)), stepped, select(ne(x, x), from, toward));
}

}  // namespace

Function widen_narrow_floats(const Function& function, const Target& target) {
  Function result = function;
  result.body = rewrite(
      function.body,
      [&](const Cast& node) -> std::optional<Expr> {
        const DataType from = node.value.type();
        if (!is_narrow(node.type)) {
          return is_narrow(from) ? std::optional(cast(node.type, widen(node.value))) : std::nullopt;
        }
        if (is_narrow(from) && from.bits == 8 && node.type.element() == kFloat16) return std::nullopt;
        if (from.is_integer() && from.bits <= 32 && has_instructions_for(node.type, target)) return std::nullopt;
        return cast(node.type, on_the_way_to(node.type, node.value));
      },
      [&](const Binary& node) -> std::optional<Expr> {
        const DataType type = node.a.type();
        const bool is_native = has_instructions_for(type, target) || computes_in_pairs(target, type);
        if (!is_narrow(type) || (node.op <= BinaryOp::mul && is_native)) return std::nullopt;
        if ((node.op == BinaryOp::min || node.op == BinaryOp::max) && has_extremes_for(type, target))
          return std::nullopt;
        const Expr wide = binary(node.op, widen(node.a), widen(node.b));
        return is_comparison(node.op) ? wide : cast(type, wide);
      },
      [&](const Call& node) -> std::optional<Expr> {
        if (!info(node.intrinsic).is_lanewise() || !is_narrow(node.operands[0].type())) return std::nullopt;
        if (node.intrinsic == Intrinsic::nextafter) return next_after(node.operands[0], node.operands[1]);
        if (node.intrinsic == Intrinsic::abs)
          return reinterpret(node.type, bits_of(node.operands[0]) & ((1 << (node.type.bits - 1)) - 1));
        std::vector<Expr> operands = node.operands;
        for (Expr& operand : operands) operand = widen(operand);
        return cast(node.type, call(node.intrinsic, std::move(operands)));
      });
  return result;
}

}  // namespace treadle
