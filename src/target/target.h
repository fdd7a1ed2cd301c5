#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "support/gpu_abilities.h"

namespace treadle {

enum class TargetKind : uint8_t { llvm, cuda, opencl, vulkan, metal };

std::string to_string(TargetKind kind);

/// What a device can do. Rules and lowering read these numbers, and never a device's name.
struct Target : GpuAbilities {
  TargetKind kind = TargetKind::llvm;
  /// "sm_90a", or an LLVM processor name. Empty: that of the device that is present.
  std::string arch;
  /// The widest load or store of one thread.
  int vector_bytes = 16;

  // CPUs
  std::string triple;    ///< empty: the host's
  std::string features;  ///< as for LLVM's -mattr
  int vector_registers = 16;
  int64_t first_cache_bytes = 32 << 10;
  int64_t second_cache_bytes = 512 << 10;
  int64_t last_cache_bytes = int64_t{32} << 20;

  /// The GPU that gives what the options leave open.
  int device_id = 0;

  /// The options that the user gave, as text. They win over what a device reports.
  std::map<std::string, std::string> options;

  /// Reads a kind with options ("llvm -mcpu=znver3"), a tag ("nvidia/nvidia-h100") or a JSON object.
  /// Throws ProgramError for anything else.
  static Target parse(std::string_view text);

  /// Takes a device's limits and features, but for those that the options give.
  void adopt(const GpuAbilities& device);
  /// Every limit and feature of a GPU, as the option that sets it.
  std::map<std::string, std::string> abilities() const;

  bool is_gpu() const { return kind != TargetKind::llvm; }
  /// 90 for "sm_90a".
  int compute_capability() const;
};

/// Text that parses back to an equal target.
std::string to_string(const Target& target);

}  // namespace treadle
