#include "runtime/vulkan/spirv.h"

#include <algorithm>

namespace treadle::runtime::vulkan::spirv {

bool Instruction::rounds() const {
  // OpExtInst, OpFConvert, OpFAdd, OpFSub, OpFMul, OpFDiv
  static constexpr uint32_t kOpcodes[] = {12, 115, 129, 131, 133, 136};
  return std::ranges::binary_search(kOpcodes, opcode);
}

std::vector<Instruction> instructions(std::span<const uint32_t> code) {
  constexpr size_t kHeaderWords = 5;
  std::vector<Instruction> all;
  for (auto rest = code.subspan(kHeaderWords); !rest.empty(); rest = rest.subspan(rest[0] >> 16)) {
    all.push_back({rest[0] & 0xFFFF, rest.subspan(1, (rest[0] >> 16) - 1)});
  }
  return all;
}

void append(std::vector<uint32_t>& words, uint32_t opcode, const std::vector<uint32_t>& operands) {
  words.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
  words.insert(words.end(), operands.begin(), operands.end());
}

void insert_after(std::vector<uint32_t>& code, uint32_t opcode, const std::vector<uint32_t>& words) {
  ptrdiff_t position = 0;
  for (const Instruction& each : instructions(code)) {
    if (each.opcode == opcode) position = each.operands.data() + each.operands.size() - code.data();
  }
  if (position != 0) code.insert(code.begin() + position, words.begin(), words.end());
}

}  // namespace treadle::runtime::vulkan::spirv
