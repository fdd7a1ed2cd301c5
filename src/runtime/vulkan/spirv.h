// Just enough of SPIR-V's binary form to read a module's declarations and add to them. The numbers are the standard's.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace treadle::runtime::vulkan::spirv {

// Opcodes
inline constexpr uint32_t kExtension = 10;
inline constexpr uint32_t kEntryPoint = 15;
inline constexpr uint32_t kExecutionMode = 16;
inline constexpr uint32_t kCapability = 17;
inline constexpr uint32_t kDecorate = 71;
inline constexpr uint32_t kLoopMerge = 246;
inline constexpr uint32_t kSelectionMerge = 247;
inline constexpr uint32_t kLabel = 248;
inline constexpr uint32_t kReturn = 253;

// Decorations
inline constexpr uint32_t kAliased = 20;
inline constexpr uint32_t kBinding = 33;
inline constexpr uint32_t kNoContraction = 42;

struct Instruction {
  uint32_t opcode;
  std::span<const uint32_t> operands;

  /// Whether it is float arithmetic, a conversion between floats, or a function such as `fma`. Its result is then its
  /// second operand.
  bool rounds() const;
};

std::vector<Instruction> instructions(std::span<const uint32_t> code);

void append(std::vector<uint32_t>& words, uint32_t opcode, const std::vector<uint32_t>& operands);
/// Puts `words` after the last instruction with the opcode, if there is one.
void insert_after(std::vector<uint32_t>& code, uint32_t opcode, const std::vector<uint32_t>& words);

}  // namespace treadle::runtime::vulkan::spirv
