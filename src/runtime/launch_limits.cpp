#include "runtime/launch_limits.h"

#include "runtime/backend.h"
#include "runtime/formula.h"
#include "support/error.h"

namespace treadle::runtime {

void check_launch_limits(const std::string& kernel, const LaunchConfig& config, const GpuProperties& gpu,
                         int max_threads, int64_t static_shared_bytes) {
  const auto require = [&](int64_t request, int64_t limit, const char* what, const char* remedy) {
    if (request <= limit) return;
    throw DeviceError("kernel `{}` needs {} {}, but its limit on {} is {}", kernel, request, what, gpu.name, limit)
        .help("{}", remedy);
  };
  constexpr const char* kBlocks[] = {"blocks along blockIdx.x", "blocks along blockIdx.y", "blocks along blockIdx.z"};
  constexpr const char* kThreads[] = {"threads along threadIdx.x", "threads along threadIdx.y",
                                      "threads along threadIdx.z"};
  constexpr const char* kFewerThreads = "split the loop, and bind only its inner part to threads";
  int64_t threads = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    require(config.grid[axis], gpu.max_grid[axis], kBlocks[axis],
            "give each block more work, or bind the longest loop to blockIdx.x");
    require(config.block[axis], gpu.max_block[axis], kThreads[axis], kFewerThreads);
    threads *= config.block[axis];
  }
  require(threads, max_threads, "threads in a block", kFewerThreads);
  require(saturating_add(config.dynamic_shared_bytes, static_shared_bytes), gpu.max_shared_bytes,
          "bytes of shared memory", "use smaller tiles");
}

std::string buffer_limit_text(Device device, int64_t bytes) {
  const std::optional<GpuProperties> gpu = backend_of(device).properties(device.id);
  if (!gpu || bytes <= gpu->max_buffer_bytes) return "";
  return fmt::format(", and the limit for one buffer on {} is {} bytes", gpu->name, gpu->max_buffer_bytes);
}

}  // namespace treadle::runtime
