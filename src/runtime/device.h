#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace treadle::runtime {

struct Device {
  /// Numbered as in DLPack. A foreign tensor may bring a number that is not listed.
  enum class Kind : int32_t { cpu = 1, cuda = 2 };

  Kind kind = Kind::cpu;
  int32_t id = 0;

  bool operator==(const Device&) const = default;
};

std::string to_string(Device::Kind kind);
/// Like "cuda:0".
std::string to_string(Device device);

/// A queue of work on a GPU: a `CUstream`. Null is the device's default stream.
using Stream = void*;

struct GpuProperties {
  std::string name;
  int compute_capability = 0;  ///< 90 for an H100
  int processors = 0;
  int warp_size = 0;
  int max_threads_per_block = 0;
  std::array<int64_t, 3> max_block = {};
  std::array<int64_t, 3> max_grid = {};
  int64_t max_static_shared_bytes = 0;
  int64_t max_shared_bytes = 0;  ///< of one block, static and dynamic together
  int64_t last_cache_bytes = 0;
};

/// Empty if there is no driver or no such device. It creates no context.
std::optional<GpuProperties> cuda_properties(int id);

}  // namespace treadle::runtime
