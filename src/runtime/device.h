#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/gpu_abilities.h"

namespace treadle::runtime {

struct Device {
  /// Numbered as in DLPack. A foreign tensor may bring a number that is not listed.
  enum class Kind : int32_t { cpu = 1, cuda = 2, opencl = 4, vulkan = 7, metal = 8 };

  static constexpr Kind kGpuKinds[] = {Kind::cuda, Kind::opencl, Kind::vulkan, Kind::metal};

  Kind kind = Kind::cpu;
  int32_t id = 0;

  bool operator==(const Device&) const = default;

  /// A simulated device has a kind of its own, which no other library knows, so none takes its memory for a GPU's.
  static constexpr int32_t kSimulatedBit = 1 << 16;
  bool is_simulated() const { return (static_cast<int32_t>(kind) & kSimulatedBit) != 0; }
  /// The device that a simulated one stands for. Any other is itself.
  Device real() const { return {static_cast<Kind>(static_cast<int32_t>(kind) & ~kSimulatedBit), id}; }
};

/// What a user means by `named` at present: the simulated device, if there is one in its place.
Device in_use(Device named);

std::string to_string(Device::Kind kind);
/// Like "cuda:0", or "cuda:0 (simulated)".
std::string to_string(Device device);

/// A queue of work on a GPU: a `CUstream`. Null is the device's default stream.
using Stream = void*;

struct GpuProperties : GpuAbilities {
  std::string name;
  std::string driver;          ///< its name and version, for people to read
  int compute_capability = 0;  ///< 90 for an H100 under CUDA
  int64_t last_cache_bytes = 0;
};

}  // namespace treadle::runtime
