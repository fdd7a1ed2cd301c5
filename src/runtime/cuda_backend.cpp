// A CUDA device's memory, streams and clock.

#include <cstdio>
#include <memory>

#include "runtime/backend.h"
#include "runtime/cuda_driver.h"
#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime {
namespace cuda {
namespace {

struct EventDeleter {
  void operator()(Event event) const { driver().destroy_event(event); }
};
using OwnedEvent = std::unique_ptr<OpaqueEvent, EventDeleter>;

OwnedEvent make_event(EventFlags flags) {
  Event event = nullptr;
  check(driver().create_event(&event, flags), "create an event");
  return OwnedEvent(event);
}

void record(const OwnedEvent& event, Stream stream) {
  check(driver().record_event(event.get(), stream), "record an event");
}

template <class Handle>
auto owned(Handle handle, Result (*destroy)(Handle)) {
  return std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>(handle, destroy);
}

/// What `work` queues on the stream, ready to be launched as a whole.
auto capture(Stream stream, FunctionRef<void(Stream)> work) {
  check(driver().begin_capture(stream, CaptureMode::relaxed), "begin a graph");
  std::exception_ptr failure;
  try {
    work(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  Graph graph = nullptr;
  const Result ended = driver().end_capture(stream, &graph);
  const auto owner = owned(graph, driver().destroy_graph);
  if (failure) std::rethrow_exception(failure);
  check(ended, "end a graph");
  ReadyGraph ready = nullptr;
  check(driver().instantiate_graph(&ready, graph, 0), "prepare a graph");
  return owned(ready, driver().destroy_ready_graph);
}

/// The device's default pool gives everything back at each synchronisation, and its settings are not ours to change.
MemoryPool make_workspace_pool(int id) {
  const OutsideCaptureScope outside_capture;
  const PoolProperties properties{.device = id};
  MemoryPool pool = nullptr;
  check(driver().create_pool(&pool, &properties), "create a pool of workspace");
  uint64_t kept = kKeptWorkspaceBytes;
  check(driver().set_pool_attribute(pool, PoolAttribute::release_threshold, &kept), "set up a pool of workspace");
  return pool;
}

/// Whether an allocation succeeded. Throws for any failure but a lack of memory.
bool has_allocated(Result result) {
  if (result != Result::out_of_memory) check(result, "allocate memory");
  return result == Result::success;
}

/// Freeing fails only in a context that is already broken or shut down, where there is nothing left to free.
void free_quietly(int id, FunctionRef<void()> free) noexcept {
  try {
    const DeviceScope scope(id);
    free();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
}

class CudaBackend final : public Backend {
 public:
  bool has_device(int id) const override { return id >= 0 && id < device_count(); }
  std::optional<GpuProperties> properties(int id) const override { return device_properties(id); }

  void* allocate(int id, int64_t bytes) const override {
    const DeviceScope scope(id);
    const OutsideCaptureScope outside_capture;
    void* memory = nullptr;
    return has_allocated(driver().allocate(&memory, bytes)) ? memory : nullptr;
  }

  void release(int id, void* memory) const noexcept override {
    free_quietly(id, [memory] {
      const OutsideCaptureScope outside_capture;
      driver().free(memory);
    });
  }

  // While a graph is captured, these two become nodes of it, so that each replay has memory of its own.
  void* take_workspace(int id, int64_t bytes, Stream stream) const override {
    const DeviceScope scope(id);
    MemoryPool pool = pools_.get(id, [id] { return make_workspace_pool(id); });
    const OutsideCaptureScope outside_capture;
    void* memory = nullptr;
    return has_allocated(driver().allocate_async(&memory, bytes, pool, stream)) ? memory : nullptr;
  }

  void return_workspace(int id, void* memory, Stream stream) const noexcept override {
    free_quietly(id, [=] {
      const OutsideCaptureScope outside_capture;
      driver().free_async(memory, stream);
    });
  }

  void copy(int id, void* to, const void* from, int64_t bytes) const override {
    const DeviceScope scope(id);
    synchronize(id);
    check(driver().copy(to, from, bytes), "copy a tensor");
    synchronize(id);  // a copy to the device may return before it has landed
  }

  void synchronize(int id) const override {
    const DeviceScope scope(id);
    check(driver().synchronize_context(), "finish the work queued on the device");
    std::fflush(stdout);  // where the driver has just put what the kernels printed
  }

  void order_streams(int id, Stream working, Stream waiting) const override {
    if (working == waiting) return;
    const DeviceScope scope(id);
    const OwnedEvent done = make_event(EventFlags::untimed);
    record(done, working);
    check(driver().stream_wait_event(waiting, done.get(), 0), "make one stream wait for another");
  }

  double time(int id, Stream stream, FunctionRef<void()> work) const override {
    const DeviceScope scope(id);
    const OwnedEvent start = make_event(EventFlags::timed);
    const OwnedEvent end = make_event(EventFlags::timed);
    record(start, stream);
    work();
    record(end, stream);
    check(driver().synchronize_event(end.get()), "finish the work being timed");
    float milliseconds = 0;
    check(driver().elapsed_milliseconds(&milliseconds, start.get(), end.get()), "read a time");
    return milliseconds / 1e3;
  }

  std::vector<double> time_replays(int id, int count, FunctionRef<void(Stream)> work) const override {
    const DeviceScope scope(id);
    synchronize(id);
    Stream stream = nullptr;  // the default one cannot be captured
    check(driver().create_stream(&stream, 0), "create a stream");
    const auto owner = owned(stream, driver().destroy_stream);
    const auto graph = capture(stream, work);
    const auto replay = [&] { check(driver().launch_graph(graph.get(), stream), "launch a graph"); };
    std::vector<double> seconds(count);
    for (double& each : seconds) {
      replay();  // keeps the GPU busy while the timed one is queued
      each = time(id, stream, replay);
    }
    return seconds;
  }

 private:
  mutable PerDevice<MemoryPool> pools_;
};

}  // namespace
}  // namespace cuda

const Backend& cuda_backend() {
  static const Backend* const backend =
      new cuda::CudaBackend;  // never destroyed, as tensors may outlive static objects
  return *backend;
}

}  // namespace treadle::runtime
