// The Vulkan loader, which is opened on first use, and the devices that it finds.

#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <vector>

#include "runtime/device.h"

namespace treadle::runtime::vulkan {

// clang-format off
#define TREADLE_VULKAN_FUNCTIONS(X)                                                                                  \
  X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) X(GetPhysicalDeviceProperties)                   \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)                 \
  X(GetPhysicalDeviceQueueFamilyProperties) X(CreateDevice) X(GetDeviceQueue) X(QueueSubmit)                         \
  X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) X(FreeMemory)                    \
  X(BindBufferMemory) X(MapMemory) X(CreateFence) X(ResetFences) X(WaitForFences)                                    \
  X(CreateCommandPool) X(ResetCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer)       \
  X(CreateDescriptorPool) X(ResetDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets)                   \
  X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreatePipelineLayout) X(DestroyPipelineLayout)        \
  X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline)                          \
  X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults) X(CmdResetQueryPool) X(CmdWriteTimestamp)            \
  X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdPushConstants) X(CmdDispatch) X(CmdCopyBuffer)                    \
  X(CmdPipelineBarrier)
// clang-format on

/// Vulkan's functions, without their "vk".
struct Functions {
#define TREADLE_DECLARE(name) PFN_vk##name name = nullptr;
  TREADLE_VULKAN_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE
};

/// Only for use once there is an adapter.
const Functions& vk();

/// Throws DeviceError unless `result` is success. `action` completes "Vulkan could not ...".
void check(VkResult result, std::string_view action);

/// A device that has Vulkan 1.1 and a queue for computing, before anything is made on it.
struct Adapter {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties facts = {};
  VkPhysicalDeviceMemoryProperties memory = {};
  VkPhysicalDeviceFloatControlsProperties float_controls = {};
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  GpuProperties properties;
};

/// Discrete GPUs first and CPUs last. Empty if there is no loader.
const std::vector<Adapter>& adapters();

/// Whether the drivers were loaded by a process that this one was forked from. It has none of their threads.
bool is_forked();

/// A device on which every feature in the adapter's `properties` is enabled.
VkDevice create_device(const Adapter& adapter);

}  // namespace treadle::runtime::vulkan
