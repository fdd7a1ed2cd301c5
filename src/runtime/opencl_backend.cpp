// An OpenCL device's memory and clock.

#include <cstdio>
#include <vector>

#include "runtime/addresses.h"
#include "runtime/opencl_driver.h"
#include "runtime/queue_backend.h"

namespace treadle::runtime {
namespace opencl {
namespace {

using Event = Owned<cl_event, &Api::release_event>;

/// An atomic on a narrower number updates the whole word that it is in.
constexpr int64_t kWordBytes = 4;

cl_mem buffer_of(const BufferPlace& place) { return static_cast<cl_mem>(place.buffer); }

Event mark(const OpenDevice& device) {
  cl_event event = nullptr;
  check(api().mark(device.queue, 0, nullptr, &event), "record an event");
  return Event(event);
}

cl_ulong nanoseconds_at(const Event& event) {
  cl_ulong time = 0;
  check(api().event_time(event.get(), CL_PROFILING_COMMAND_END, sizeof(time), &time, nullptr), "read a time");
  return time;
}

class OpenClBackend final : public QueueBackend {
 public:
  bool has_device(int id) const override { return id >= 0 && id < device_count(); }
  std::optional<GpuProperties> properties(int id) const override { return device_properties(id); }

  void* allocate(int id, int64_t bytes) const override {
    const OpenDevice& device = open_device(id);
    if (bytes > device.gpu.max_buffer_bytes) return nullptr;
    cl_int result = CL_SUCCESS;
    cl_mem buffer =
        api().create_buffer(device.context, CL_MEM_READ_WRITE, bytes + (-bytes & (kWordBytes - 1)), nullptr, &result);
    if (result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY) return nullptr;
    check(result, "allocate memory");
    return make_up_address(buffer, bytes);
  }

  // The driver keeps a buffer until the work that is queued on it is done.
  void release(int /*id*/, void* memory) const noexcept override {
    api().release_buffer(buffer_of(forget_address(memory)));
  }

  void copy(int id, void* to, const void* from, int64_t bytes) const override {
    cl_command_queue queue = open_device(id).queue;
    const std::optional<BufferPlace> target = find_buffer(to);
    const std::optional<BufferPlace> source = find_buffer(from);
    if (target && source && target->buffer == source->buffer) {  // the driver refuses ranges that overlap
      std::vector<std::byte> stopover(bytes);
      copy(id, stopover.data(), from, bytes);
      return copy(id, to, stopover.data(), bytes);
    }
    cl_int result = CL_INVALID_MEM_OBJECT;
    if (target && source) {
      result = api().copy(queue, buffer_of(*source), buffer_of(*target), source->offset, target->offset, bytes, 0,
                          nullptr, nullptr);
    } else if (target) {
      result = api().write(queue, buffer_of(*target), CL_TRUE, target->offset, bytes, from, 0, nullptr, nullptr);
    } else if (source) {
      result = api().read(queue, buffer_of(*source), CL_TRUE, source->offset, bytes, to, 0, nullptr, nullptr);
    }
    check(result, "copy a tensor");
    synchronize(id);
  }

  void synchronize(int id) const override {
    const OpenDevice& device = open_device(id);
    *device.is_busy = false;
    check(api().finish(device.queue), "finish the work queued on the device");
    std::fflush(stdout);  // where the driver has just put what the kernels printed
  }

  double time(int id, Stream /*stream*/, FunctionRef<void()> work) const override {
    const OpenDevice& device = open_device(id);
    const Event start = mark(device);
    work();
    const Event end = mark(device);
    synchronize(id);
    return static_cast<double>(nanoseconds_at(end) - nanoseconds_at(start)) / 1e9;
  }
};

}  // namespace
}  // namespace opencl

const Backend& opencl_backend() {
  static const Backend* const backend = new opencl::OpenClBackend;  // never destroyed, as tensors may outlive it
  return *backend;
}

}  // namespace treadle::runtime
