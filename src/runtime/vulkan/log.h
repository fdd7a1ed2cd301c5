#pragma once

#include "runtime/vulkan/buffer.h"
#include "runtime/vulkan/shader.h"

namespace treadle::runtime::vulkan {

/// The buffer in which a device's kernels leave what they print, and an assertion that failed. Its words are the
/// failure's message, the number of words that were asked for, and then each print's message and values.
class Log {
 public:
  Log(const Adapter& adapter, VkDevice device);

  VkDescriptorBufferInfo binding() const { return {buffer_->handle(), 0, VK_WHOLE_SIZE}; }
  /// Returns the number of the first. None has the number 0.
  uint32_t add(const std::vector<Shader::Message>& messages);
  /// Prints what is there, and throws DeviceError for a failure. No kernel may be running.
  void drain();

 private:
  std::unique_ptr<Buffer> buffer_;
  std::vector<Shader::Message> messages_;
};

}  // namespace treadle::runtime::vulkan
