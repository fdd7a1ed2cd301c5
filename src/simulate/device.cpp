#include "simulate/device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "support/error.h"

namespace treadle::simulate {
namespace {

using runtime::Stream;

constexpr int64_t kAlignment = 256;
constexpr int64_t kDeviceBytes = int64_t{80} << 30;

class Heap {
 public:
  static Heap& instance() {
    static auto* const heap = new Heap;  // never destroyed, as tensors may outlive static objects
    return *heap;
  }

  void* allocate(int64_t bytes, bool is_workspace) {
    LazyZeros room(bytes <= kDeviceBytes ? std::calloc((2 * bytes) + kAlignment, 1) : nullptr);
    if (!room) return nullptr;
    auto* const start = static_cast<std::byte*>(room.get()) + (-reinterpret_cast<uintptr_t>(room.get()) % kAlignment);
    auto allocation = std::make_shared<Allocation>(std::move(room), start, bytes,
                                                   reinterpret_cast<Content*>(start + bytes), is_workspace);
    const std::scoped_lock lock(mutex_);
    allocations_[start] = std::move(allocation);
    return start;
  }

  void release(const void* start) {
    const std::scoped_lock lock(mutex_);
    allocations_.erase(start);
  }

  std::shared_ptr<Allocation> find(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto after = allocations_.upper_bound(address);
    if (after == allocations_.begin()) return nullptr;
    const std::shared_ptr<Allocation>& found = std::prev(after)->second;
    return std::less_equal()(address, found->start + found->bytes) ? found : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<Allocation>> allocations_;
};

/// Every launch has ended by the time it returns, so there is never anything to wait for.
class SimulatedBackend final : public runtime::Backend {
 public:
  SimulatedBackend(runtime::Device::Kind kind, runtime::GpuProperties gpu) : kind_(kind), gpu_(std::move(gpu)) {}

  bool has_device(int id) const override { return id == 0; }

  std::optional<runtime::GpuProperties> properties(int id) const override {
    return has_device(id) ? std::optional(gpu_) : std::nullopt;
  }

  void* allocate(int id, int64_t bytes) const override { return heap_of(id).allocate(bytes, false); }

  void release(int /*id*/, void* memory) const noexcept override { Heap::instance().release(memory); }

  void* take_workspace(int id, int64_t bytes, Stream /*stream*/) const override {
    return heap_of(id).allocate(bytes, true);
  }
  void return_workspace(int id, void* memory, Stream /*stream*/) const noexcept override { release(id, memory); }

  void copy(int /*id*/, void* to, const void* from, int64_t bytes) const override {
    std::memmove(to, from, bytes);
    const std::shared_ptr<Allocation> target = find_allocation(to);
    if (!target) return;
    const auto contents_at = [](const Allocation& allocation, const void* address) {
      return allocation.contents + (static_cast<const std::byte*>(address) - allocation.start);
    };
    const std::shared_ptr<Allocation> source = find_allocation(from);
    if (source && !source->is_filled) {
      if (target->is_filled.exchange(false)) std::fill_n(target->contents, target->bytes, Content::value);
      std::memmove(contents_at(*target, to), contents_at(*source, from), bytes);
    } else if (bytes == target->bytes) {
      target->is_filled = true;
    } else {
      std::fill_n(contents_at(*target, to), bytes, Content::value);
    }
  }

  void synchronize(int /*id*/) const override {}
  void order_streams(int /*id*/, Stream /*working*/, Stream /*waiting*/) const override {}

  double time(int id, Stream stream, FunctionRef<void()> work) const override {
    return runtime::cpu_backend().time(id, stream, work);
  }

 private:
  Heap& heap_of(int id) const {
    if (id != 0) throw DeviceError("there is no device {0}:{1}, as the simulator has only {0}:0", kind_, id);
    return Heap::instance();
  }

  runtime::Device::Kind kind_;
  runtime::GpuProperties gpu_;
};

}  // namespace

std::shared_ptr<Allocation> find_allocation(const void* address) { return Heap::instance().find(address); }

const runtime::GpuProperties& gpu_properties() {
  static const runtime::GpuProperties h100{{.processors = 132, .max_shared_bytes = 227 << 10},
                                           "NVIDIA H100 (simulated)",
                                           "treadle's simulator",
                                           90,
                                           50 << 20};
  return h100;
}

std::unique_ptr<const runtime::Backend> make_backend(runtime::Device::Kind kind, runtime::GpuProperties gpu) {
  return std::make_unique<SimulatedBackend>(kind, std::move(gpu));
}

}  // namespace treadle::simulate
