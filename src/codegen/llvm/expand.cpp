#include "codegen/llvm/expand.h"

#include <cmath>

#include "arith/analyzer.h"
#include "codegen/llvm/inline_math.h"
#include "ir/bits.h"
#include "ir/intrinsic.h"
#include "ir/traverse.h"

namespace treadle::cpu {
namespace {

// These go between a narrow float's bits, in a uint32, and a float32.

Expr widen_bfloat16(const Expr& bits) { return as(kFloat32, bits << 16); }

Expr narrow_to_bfloat16(const Expr& value) {
  constexpr int kQuietBit = 0x40;
  const Expr bits = as(kUInt32, value);
  return select(ne(value, value), (bits >> 16) | kQuietBit, round_off(bits, 16));
}

Expr widen_float16(const Expr& bits) {
  const Expr magnitude = (bits & 0x7fff) << 13;
  // Scaling corrects the exponent's bias, and normalises a subnormal.
  const Expr finite = as(kUInt32, as(kFloat32, magnitude) * float_constant(kFloat32, 0x1p112));
  return as(kFloat32, select(lt(bits & 0x7fff, 0x7c00), finite, magnitude | 0x7f800000) | ((bits & 0x8000) << 16));
}

/// A bound on the size of the float `value`, if it is a whole number made in at most `steps` sums from integers.
std::optional<Wide> whole_magnitude(const Expr& value, int steps = 2) {
  if (const auto* number = unbroadcast(value).as<FloatImm>()) {
    const double size = std::abs(number->value);
    return size == std::floor(size) && size < 0x1p62 ? std::optional(static_cast<Wide>(size)) : std::nullopt;
  }
  if (const auto* conversion = value.as<Cast>(); conversion && conversion->value.type().is_integer()) {
    return Analyzer().bounds(conversion->value).magnitude();
  }
  const auto* sum = value.as<Binary>();
  if (!sum || (sum->op != BinaryOp::add && sum->op != BinaryOp::sub) || steps == 0) return std::nullopt;
  const std::optional<Wide> a = whole_magnitude(sum->a, steps - 1);
  const std::optional<Wide> b = a ? whole_magnitude(sum->b, steps - 1) : std::nullopt;
  return a && b ? std::optional(*a + *b) : std::nullopt;
}

/// Small whole numbers, as quantised weights are, come back from a narrow float unchanged.
std::optional<Expr> skip_round_trip(const Cast& node) {
  const auto* inner = node.value.as<Cast>();
  if (!inner || node.type.element() != kFloat32 || inner->value.type() != node.type) return std::nullopt;
  const DataType narrow = inner->type.element();
  if (narrow != kFloat16 && narrow != kBFloat16) return std::nullopt;
  const std::optional<Wide> size = whole_magnitude(inner->value);
  return size && *size <= (narrow == kFloat16 ? 2048 : 256) ? std::optional(inner->value) : std::nullopt;
}

std::optional<Expr> expand_cast(const Cast& node, const Processor& processor) {
  const auto is_emulated = [&](DataType type) {
    return type == kBFloat16 || (type == kFloat16 && !processor.converts_float16);
  };
  const DataType source = node.value.type().element();
  const DataType result = node.type.element();
  if (is_emulated(source) && result == kFloat32) {
    const Expr bits = to(kUInt32, as(uint_type(16), node.value));
    return source == kFloat16 ? widen_float16(bits) : widen_bfloat16(bits);
  }
  if (source == kFloat32 && is_emulated(result)) {
    const Expr bits = result == kFloat16 ? narrowed_bits(result, node.value) : narrow_to_bfloat16(node.value);
    return as(result, to(uint_type(16), bits));
  }
  return std::nullopt;
}

}  // namespace

Function expand_operations(Function kernel, const Processor& processor) {
  kernel.body = rewrite(kernel.body, [](const Cast& node) { return skip_round_trip(node); });
  kernel.body = rewrite(
      kernel.body, [&](const Cast& node) { return expand_cast(node, processor); },
      [&](const Call& node) { return inline_math(node, processor); });
  return kernel;
}

}  // namespace treadle::cpu
