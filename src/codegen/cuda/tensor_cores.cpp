// The instructions that work on fragments of matrices. A fragment is adjacent elements of a local buffer, which end up
// in registers once the helper is inlined.

#include "codegen/cuda/assembly.h"
#include "codegen/cuda/instructions.h"
#include "ir/calls.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"

namespace treadle::cuda {
namespace {

using c::Code;
using Use = Assembly::Use;
using Operands = std::vector<Code>;

constexpr int kWarpSize = 32;

std::string input_type(DataType type) { return type == kFloat32 ? "tf32" : ptx_type(type); }
DataType input_word(DataType type) { return type == kFloat64 ? type : kUInt32; }
DataType sum_word(DataType type) { return type.is_float() && type.bits >= 32 ? type : kUInt32; }

/// How many words each lane has of a warp's matrix.
int words_in(int elements, DataType type) { return elements * type.bytes() / std::max(type.bytes(), 4) / kWarpSize; }

std::string matrices_opcode(std::string_view name, int64_t count, bool transposes) {
  return fmt::format("{}.sync.aligned.m8n8.x{}{}.shared.b16", name, count, transposes ? ".trans" : "");
}

Code load_matrices(const Call& call, const Operands& operands, Assembly ptx) {
  constexpr size_t kFirst = 4;
  std::vector<std::string> words;
  for (size_t i = kFirst; i < operands.size(); ++i) {
    words.push_back(ptx.registers(fmt::format("d{}", i - kFirst), operands[i], kUInt32, 1, Use::write));
  }
  return ptx.instruction(matrices_opcode("ldmatrix", constant_operand(call, 1), constant_operand(call, 0) != 0),
                         fmt::format("{{{}}}, [{}]", join(words), ptx.shared("row", operands[3])));
}

Code store_matrices(const Call& call, const Operands& operands, Assembly ptx) {
  const auto count = static_cast<int>(constant_operand(call, 2));
  const std::string row = ptx.shared("row", operands[0]);
  return ptx.instruction(matrices_opcode("stmatrix", count, constant_operand(call, 3) != 0),
                         fmt::format("[{}], {{{}}}", row, ptx.registers("a", operands[1], kUInt32, count, Use::read)));
}

/// They are in a register, since ptxas takes no constant for most types.
std::string zeros(Assembly& ptx, DataType word, int count) {
  return join(std::vector(count, ptx.value("zero", c::number("0"), word)));
}

Code multiply(const Mma& mma, const Operands& operands, Assembly ptx) {
  const int sums = words_in(mma.m * mma.n, mma.d);
  const DataType word = sum_word(mma.d);
  const std::array fragments{
      ptx.registers("d", operands[7], word, sums, Use::write),
      ptx.registers("a", operands[8], input_word(mma.a), words_in(mma.m * mma.k, mma.a), Use::read),
      ptx.registers("b", operands[9], input_word(mma.b), words_in(mma.k * mma.n, mma.b), Use::read),
      mma.c_pointer ? ptx.registers("c", operands[10], word, sums, Use::read) : zeros(ptx, word, sums)};
  const std::string shape = fmt::format("m{}n{}k{}", mma.m, mma.n, mma.k);
  const std::string types = fmt::format("{}.{}.{}.{}", mma.saturates ? ".satfinite" : "", ptx_type(mma.d),
                                        input_type(mma.a), input_type(mma.b));
  return ptx.call(
      "mma_" + shape + types,
      {fmt::format("mma.sync.aligned.{}.row.col{}.{} {{{}}};", shape, types, ptx_type(mma.c), join(fragments, "}, {"))},
      /*touches_memory=*/false);
}

Code multiply(const Wgmma& wgmma, const Operands& operands, Assembly ptx) {
  const bool has_registers = wgmma.a_source.as<AddressOf>() != nullptr;
  const int sums = words_in(Wgmma::kRows / 4 * wgmma.n, wgmma.d);
  std::vector<std::string> parts{
      fmt::format("{{{}}}", ptx.registers("d", operands[8], sum_word(wgmma.d), sums, Use::update)),
      has_registers ? fmt::format("{{{}}}", ptx.registers("a", operands[9], kUInt32, 4, Use::read))
                    : ptx.value("a", operands[9], kUInt64),
      ptx.value("b", operands[10], kUInt64), "p"};
  const std::string form = fmt::format("m64n{}k{}.{}.{}.{}", wgmma.n, wgmma.k(), ptx_type(wgmma.d), input_type(wgmma.a),
                                       input_type(wgmma.b));
  std::string label = "wgmma_" + form;
  const auto add_option = [&](bool is_set, std::string_view name, const char* set, const char* unset) {
    parts.emplace_back(is_set ? set : unset);
    if (is_set) label += name;
  };
  if (wgmma.a.is_float()) {
    add_option(wgmma.negates_a, "_minus_a", "-1", "1");
    add_option(wgmma.negates_b, "_minus_b", "-1", "1");
  }
  if (wgmma.a.bits == 16) {
    if (!has_registers) add_option(wgmma.transposes_a, "_transposed_a", "1", "0");
    add_option(wgmma.transposes_b, "_transposed_b", "1", "0");
  }
  return ptx.call(
      label, {fmt::format("{{ .reg .pred p; setp.ne.b32 p, {}, 0;", ptx.value("accumulates", operands[11], kInt32)),
              fmt::format("wgmma.mma_async.sync.aligned.{} {}; }}", form, join(parts))});
}

Code pin(const Call& call, const Operands& operands, Assembly ptx) {
  const DataType type = pointed_at(call.operands[0])->buffer->type;
  const int count = words_in(kWarpSize * static_cast<int>(constant_operand(call, 1)), type);
  ptx.registers("d", operands[0], sum_word(type), count, Use::update);
  return ptx.call(fmt::format("pin_{}_{}", count, ptx_type(sum_word(type))), {""});
}

}  // namespace

Code emit_tensor_core_instruction(const Call& call, const Operands& operands, Helpers& helpers) {
  switch (call.intrinsic) {
    case Intrinsic::ldmatrix: return load_matrices(call, operands, Assembly(helpers));
    case Intrinsic::stmatrix: return store_matrices(call, operands, Assembly(helpers));
    case Intrinsic::mma: return multiply(Mma::from(call), operands, Assembly(helpers));
    case Intrinsic::wgmma: return multiply(Wgmma::from(call), operands, Assembly(helpers));
    case Intrinsic::pin_registers: return pin(call, operands, Assembly(helpers));
    default: throw ProgramError("`{}` cannot be used here", call.intrinsic);
  }
}

}  // namespace treadle::cuda
