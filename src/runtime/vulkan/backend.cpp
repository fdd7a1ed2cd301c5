// A Vulkan device's memory and clock.

#include "runtime/addresses.h"
#include "runtime/queue_backend.h"
#include "runtime/vulkan/queue.h"

namespace treadle::runtime {
namespace vulkan {
namespace {

/// A shader may reach a narrow element through the word or the vector that it is in.
constexpr int64_t kGranule = 16;
/// A device that shares the host's memory would take all of it before it said that it had no room.
constexpr int64_t kMostRetiredBytes = 256 << 20;

class VulkanBackend final : public QueueBackend {
 public:
  bool has_device(int id) const override { return id >= 0 && id < std::ssize(adapters()); }

  std::optional<GpuProperties> properties(int id) const override {
    return has_device(id) ? std::optional(adapters()[id].properties) : std::nullopt;
  }

  void* allocate(int id, int64_t bytes) const override {
    Queue& queue = Queue::of(id);
    bytes = (bytes + kGranule - 1) / kGranule * kGranule;
    if (bytes > queue.adapter.properties.max_buffer_bytes) return nullptr;
    if (queue.retired_bytes() > kMostRetiredBytes) queue.wait();
    const auto make = [&] { return Buffer::make(queue.adapter, queue.device, bytes, Buffer::Memory::device); };
    std::unique_ptr<Buffer> buffer = make();
    if (!buffer) {
      queue.wait();
      buffer = make();
    }
    return buffer ? make_up_address(buffer.release(), bytes) : nullptr;
  }

  void release(int id, void* memory) const noexcept override {
    if (is_forked()) return;
    const BufferPlace place = forget_address(memory);
    Queue::of(id).retire(std::shared_ptr<const Buffer>(static_cast<Buffer*>(place.buffer)), place.bytes);
  }

  void copy(int id, void* to, const void* from, int64_t bytes) const override { Queue::of(id).copy(to, from, bytes); }
  void synchronize(int id) const override { Queue::of(id).synchronize(); }
  double time(int id, Stream /*stream*/, FunctionRef<void()> work) const override { return Queue::of(id).time(work); }
};

}  // namespace
}  // namespace vulkan

const Backend& vulkan_backend() {
  static const Backend* const backend = new vulkan::VulkanBackend;  // never destroyed, as tensors may outlive it
  return *backend;
}

}  // namespace treadle::runtime
