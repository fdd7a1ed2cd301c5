#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "runtime/vulkan/log.h"
#include "support/function_ref.h"

namespace treadle::runtime::vulkan {

/// An open device and its one queue. Commands run in order, each after the whole of the last.
///
/// A submission costs more than a small kernel, so commands go in batches. The first after a wait goes alone, so that
/// the device starts at once, and each batch may be twice as long as the one before. Any thread may call.
class Queue {
 public:
  /// Opens the device at its first use. Throws DeviceError if there is none, and in a forked child.
  static Queue& of(int id);

  const Adapter& adapter;
  VkDevice device;

  struct Pipeline {
    VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
    VkPipelineLayout layout = VK_NULL_HANDLE;
    VkPipeline handle = VK_NULL_HANDLE;
  };

  /// `bindings` has room for all of the shader's, and starts with its buffers.
  void dispatch(const Shader& shader, const Pipeline& pipeline, std::span<VkDescriptorBufferInfo> bindings,
                std::span<const std::byte> arguments, const std::array<int64_t, 3>& grid);
  /// See `Log::add`.
  uint32_t add_messages(const std::vector<Shader::Message>& messages);

  /// Either side may be in the CPU's memory. Waits for the copy.
  void copy(void* to, const void* from, int64_t bytes);
  /// Waits for all commands, and reports what the kernels have logged.
  void synchronize();
  /// Waits for all commands, and so frees all that was retired.
  void wait();
  /// The seconds between the device's starting and ending the commands that `work` adds.
  double time(FunctionRef<void()> work);

  /// Keeps something of that size alive until the commands so far are done.
  void retire(std::shared_ptr<const void> resource, int64_t bytes = 0) noexcept;
  /// Of all that has been kept since the last wait.
  int64_t retired_bytes() const { return retired_bytes_; }

 private:
  struct Batch {
    VkCommandPool pool = VK_NULL_HANDLE;
    VkCommandBuffer commands = nullptr;
    VkDescriptorPool descriptors = VK_NULL_HANDLE;
    VkFence done = VK_NULL_HANDLE;
    std::unique_ptr<Buffer> arguments;  // made at first need

    enum State : uint8_t { idle, recording, submitted } state = idle;
    int command_count = 0;
    size_t descriptor_count = 0;
    size_t argument_bytes = 0;
    std::vector<std::shared_ptr<const void>> retired;
  };

  explicit Queue(const Adapter& of_device);
  Batch make_batch() const;

  // These need the lock.
  /// The batch that is being recorded, with room for one more command, which will follow all before it.
  Batch& next_command(size_t descriptors = 0, size_t argument_bytes = 0);
  void submit();
  void recycle(Batch& batch) const;
  void finish();
  void copy_buffer(VkBuffer to, int64_t to_offset, VkBuffer from, int64_t from_offset, int64_t bytes);

  std::mutex mutex_;
  VkQueue queue_ = nullptr;
  std::array<Batch, 4> batches_;
  size_t newest_ = 0;
  int batch_length_ = 1;
  std::atomic<int64_t> retired_bytes_ = 0;
  std::unique_ptr<Buffer> staging_;
  std::optional<Log> log_;
};

}  // namespace treadle::runtime::vulkan
