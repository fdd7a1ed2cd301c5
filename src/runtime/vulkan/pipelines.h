#pragma once

#include <map>

#include "runtime/vulkan/queue.h"

namespace treadle::runtime::vulkan {

/// A shader on one device, with a pipeline for each size of block and of shared memory that it has been launched with.
class Pipelines {
 public:
  /// Throws DeviceError if the shader needs a feature that the device lacks.
  Pipelines(const Shader& shader, Queue& queue);
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  ~Pipelines();

  Queue::Pipeline for_launch(const LaunchConfig& config);

 private:
  using Constants = std::array<uint32_t, static_cast<size_t>(Constant::first_message) + 1>;

  /// What the queue keeps until the launches are done.
  struct Objects {
    VkDevice device;
    VkShaderModule module = VK_NULL_HANDLE;
    VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
    VkPipelineLayout layout = VK_NULL_HANDLE;
    std::map<Constants, VkPipeline> pipelines;

    ~Objects();
  };

  VkPipeline create(const Constants& constants) const;

  Queue& queue_;
  std::string name_;
  uint32_t first_message_ = 0;
  std::mutex mutex_;
  std::shared_ptr<Objects> objects_;
};

}  // namespace treadle::runtime::vulkan
