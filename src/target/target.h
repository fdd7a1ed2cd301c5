#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace treadle {

enum class TargetKind : uint8_t { llvm, cuda };

std::string to_string(TargetKind kind);

/// What a device can do. Rules and lowering read these numbers, and never a device's name.
struct Target {
  TargetKind kind = TargetKind::llvm;
  /// "sm_90a", or an LLVM processor name. Empty: that of the device that is present.
  std::string arch;
  /// The widest load or store of one thread.
  int vector_bytes = 16;

  // CPUs
  std::string triple;    ///< empty: the host's
  std::string features;  ///< as for LLVM's -mattr
  int vector_registers = 16;
  int64_t last_cache_bytes = int64_t{32} << 20;

  // GPUs
  int warp_size = 32;
  int processors = 108;
  int max_threads_per_block = 1024;
  std::array<int64_t, 3> max_block = {1024, 1024, 64};
  std::array<int64_t, 3> max_grid = {2147483647, 65535, 65535};
  int64_t max_shared_bytes = 49152;

  /// The options that the user gave, as text. They win over what a device reports.
  std::map<std::string, std::string> options;

  /// Reads a kind with options ("llvm -mcpu=znver3"), a tag ("nvidia/nvidia-h100") or a JSON object.
  /// Throws ProgramError for anything else.
  static Target parse(std::string_view text);

  bool is_gpu() const { return kind != TargetKind::llvm; }
  /// 90 for "sm_90a".
  int compute_capability() const;
};

/// Text that parses back to an equal target.
std::string to_string(const Target& target);

}  // namespace treadle
