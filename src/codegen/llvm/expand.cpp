#include "codegen/llvm/expand.h"

#include <cmath>

#include "arith/analyzer.h"
#include "codegen/math/functions.h"
#include "ir/bits.h"
#include "ir/intrinsic.h"
#include "ir/traverse.h"

namespace treadle::cpu {
namespace {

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
  if (is_emulated(source) && result == kFloat32) return widened_by_bits(node.value);
  if (source == kFloat32 && is_emulated(result)) return narrowed_by_bits(result, node.value);
  return std::nullopt;
}

/// Nothing if the call is left to an instruction or to SLEEF.
std::optional<Expr> inline_math(const Call& node, const Processor& processor) {
  if (auto fitted = processor.has_fma ? math::fitted_float32(node) : std::nullopt) return fitted;
  return node.intrinsic == Intrinsic::sigmoid ? math::exponential(node) : math::constant_power(node);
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
