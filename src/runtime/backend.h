// What the runtime needs from each kind of device. A new kind is a `Backend`, a `Kernel` and a row in `find_backend`.

#pragma once

#include <vector>

#include "runtime/device.h"
#include "support/function_ref.h"

namespace treadle::runtime {

/// No machine has this much memory, so larger requests fail without reaching an allocator's own arithmetic.
inline constexpr int64_t kMaxAllocationBytes = int64_t{1} << 48;

/// How much idle workspace a device's pool keeps for later calls.
inline constexpr int64_t kKeptWorkspaceBytes = int64_t{2} << 30;

/// `id` is the device's number. Sizes are in [1, kMaxAllocationBytes].
class Backend {
 public:
  virtual ~Backend() = default;

  virtual bool has_device(int id) const = 0;
  /// Empty unless the device is a GPU that is present.
  virtual std::optional<GpuProperties> properties(int /*id*/) const { return std::nullopt; }

  /// Memory aligned to 64 bytes or more, or null if there is none.
  virtual void* allocate(int id, int64_t bytes) const = 0;
  virtual void release(int id, void* memory) const noexcept = 0;

  /// Like `allocate`, but cheap, and only for the work that is queued on `stream` between the two calls.
  virtual void* take_workspace(int id, int64_t bytes, Stream stream) const = 0;
  virtual void return_workspace(int id, void* memory, Stream stream) const noexcept = 0;

  /// Waits for the device, then copies. Either side may be in the CPU's memory.
  virtual void copy(int id, void* to, const void* from, int64_t bytes) const = 0;

  /// Waits for all of the device's streams.
  virtual void synchronize(int id) const = 0;
  /// Makes later work on `waiting` follow what is on `working` now.
  virtual void order_streams(int id, Stream working, Stream waiting) const = 0;

  /// The seconds that the device takes over what `work` queues on `stream`.
  virtual double time(int id, Stream stream, FunctionRef<void()> work) const = 0;
  /// Likewise, `count` times over. A device that can replay work may call `work` only once, to record it.
  virtual std::vector<double> time_replays(int id, int count, FunctionRef<void(Stream)> work) const {
    std::vector<double> seconds(count);
    for (double& each : seconds) each = time(id, nullptr, [&] { work(nullptr); });
    return seconds;
  }
};

const Backend& cpu_backend();
const Backend& cuda_backend();
const Backend& vulkan_backend();
const Backend& opencl_backend();

/// Gives the simulated devices of `kind` their backend, and puts them in place of the real ones, or back.
void set_simulator(Device::Kind kind, const Backend& simulator, bool is_in_place);

/// Null for a kind that we cannot drive.
const Backend* find_backend(Device::Kind kind);
/// Throws DeviceError instead.
const Backend& backend_of(Device device);

}  // namespace treadle::runtime
