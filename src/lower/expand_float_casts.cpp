// Converts by integer arithmetic the narrow floats that a GPU or its language lacks, and float8 on every target, so
// that a back end need only move their bits.
//
//   B[i] = f32(A[i])   =>   B[i] = f32(reinterpret(f16, u16(reinterpret(u8, A[i])) << 8))      for float8_e5m2
//
// Needs: `widen_narrow_floats` has left only casts from float32, and to float16 and float32.
// Leaves alone: the cast from float8_e4m3fn to float16, where that is one instruction. The instruction for the way
// back saturates, so it is never used.

#include "ir/bits.h"
#include "ir/traverse.h"
#include "lower/passes.h"

namespace treadle {
namespace {

/// An e5m2 is the upper half of a float16.
Expr decode_e5m2(const Expr& value) { return as(kFloat16, to(uint_type(16), as(uint_type(8), value)) << 8); }

/// Put in a float16's fields, an e4m3 is 256 times too small.
Expr decode_e4m3(const Expr& value) {
  const Expr fields = (to(kUInt32, as(int_type(8), value)) << 7) & 0xBF80;
  const Expr nan_bit = (fields + 0x80) & 0x4000;  // all ones carry into the exponent's spare bit
  return to(kFloat32, as(kFloat16, to(uint_type(16), fields | nan_bit))) * float_constant(kFloat32, 256);
}

/// OpenCL converts float16 even where it cannot compute with it.
bool lacks_casts(DataType type, const Target& target) {
  if (type == kBFloat16) return target.kind != TargetKind::cuda;
  return type == kFloat16 && target.kind == TargetKind::vulkan && !target.has_float16;
}

}  // namespace

Function expand_float_casts(const Function& function, const Target& target) {
  const bool decodes_e4m3 = target.kind == TargetKind::cuda && target.compute_capability() >= 89;
  Function result = function;
  result.body = rewrite(function.body, [&](const Cast& node) -> std::optional<Expr> {
    const DataType from = node.value.type().element();
    const DataType type = node.type.element();
    if (from == kFloat8E5M2) return to(type, decode_e5m2(node.value));
    if (from == kFloat8E4M3) return to(type, decodes_e4m3 ? to(kFloat16, node.value) : decode_e4m3(node.value));
    if (type.is_float() && type.bits == 8) return narrowed_by_bits(type, node.value);
    return std::nullopt;
  });
  if (!target.is_gpu()) return result;
  result.body = rewrite(result.body, [&](const Cast& node) -> std::optional<Expr> {
    const DataType from = node.value.type().element();
    const DataType type = node.type.element();
    if (type == kFloat32 && lacks_casts(from, target)) return widened_by_bits(node.value);
    if (from == kFloat32 && lacks_casts(type, target)) return narrowed_by_bits(type, node.value);
    return std::nullopt;
  });
  return result;
}

}  // namespace treadle
