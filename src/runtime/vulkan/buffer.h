#pragma once

#include <memory>

#include "runtime/vulkan/driver.h"

namespace treadle::runtime::vulkan {

/// A storage buffer with memory of its own.
class Buffer {
 public:
  enum class Memory : uint8_t { device, host };

  /// Null if there is no room.
  static std::unique_ptr<Buffer> make(const Adapter& adapter, VkDevice device, int64_t bytes, Memory where);
  /// Throws DeviceError instead.
  static std::unique_ptr<Buffer> make_mapped(const Adapter& adapter, VkDevice device, int64_t bytes);

  explicit Buffer(VkDevice device) : device_(device) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  VkBuffer handle() const { return handle_; }
  /// Of one in the host's memory.
  std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }

 private:
  VkDevice device_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  void* mapped_ = nullptr;
};

}  // namespace treadle::runtime::vulkan
