// What the code generators hand to the runtime.

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/tensor_map.h"

namespace treadle::runtime {

struct LaunchConfig {
  std::array<int64_t, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  int64_t dynamic_shared_bytes = 0;
  int device_id = 0;
  void* stream = nullptr;
  std::span<const TensorMap> tensor_maps;  ///< the kernel takes these after its arguments
  bool is_cooperative = false;             ///< all of its blocks must run at once
};

/// A kernel that is ready to run. Each argument is one slot (see plan.h), with a narrower value in its low bytes.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void launch(const LaunchConfig& config, std::span<const uint64_t> arguments) const = 0;
};

using Kernels = std::vector<std::shared_ptr<const Kernel>>;

/// Returns 0, or one more than the index of the reason for which it failed.
using CpuEntry = int32_t (*)(const uint64_t* arguments);

/// `image` is a cubin or PTX. It is loaded on each device at its first launch there, so this needs no driver.
Kernels make_cuda_kernels(std::string image, const std::vector<std::string>& names);

// What generated CPU code calls.
extern "C" {

/// Runs iterations [begin, end) of a parallel loop. Returns as a `CpuEntry` does.
using TreadleTask = int32_t (*)(int64_t begin, int64_t end, const void* captures);

/// Covers [0, count) with calls of `task` on the pool's threads, or on this one alone if the pool is busy.
/// Returns the result of a call that failed, or 0.
int32_t treadle_parallel_for(TreadleTask task, int64_t count, const void* captures);

/// Memory aligned to 64 bytes, or null if there is none.
void* treadle_allocate(int64_t bytes);
void treadle_release(void* memory);
}

}  // namespace treadle::runtime
