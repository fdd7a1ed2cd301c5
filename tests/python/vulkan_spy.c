// Stands in for Vulkan's loader, to count some calls and to change what others do. Python sets and reads the globals.

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

int submissions, pipelines, allocations, most_allocations;
int drops_barriers, hides_features;

#define SPIED(X) \
  X(QueueSubmit) \
  X(CreateComputePipelines) X(AllocateMemory) X(FreeMemory) X(CmdPipelineBarrier) X(GetPhysicalDeviceFeatures2)
#define DECLARE(name) static PFN_vk##name real_##name;
SPIED(DECLARE)

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* batches, VkFence fence) {
  ++submissions;
  return real_QueueSubmit(queue, count, batches, fence);
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo* infos, const VkAllocationCallbacks* allocator,
                                       VkPipeline* made) {
  pipelines += count;
  return real_CreateComputePipelines(device, cache, count, infos, allocator, made);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                               const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (++allocations > most_allocations) most_allocations = allocations;
  return real_AllocateMemory(device, info, allocator, memory);
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  --allocations;
  real_FreeMemory(device, memory, allocator);
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                               VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier* barriers,
                               uint32_t buffer_count, const VkBufferMemoryBarrier* buffers, uint32_t image_count,
                               const VkImageMemoryBarrier* images) {
  if (drops_barriers) return;
  real_CmdPipelineBarrier(commands, from, to, flags, count, barriers, buffer_count, buffers, image_count, images);
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* features) {
  if (!hides_features) real_GetPhysicalDeviceFeatures2(device, features);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* wanted) {
  const PFN_vkGetInstanceProcAddr find = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
#define INTERCEPT(name)                                 \
  if (strcmp(wanted, "vk" #name) == 0) {                \
    real_##name = (PFN_vk##name)find(instance, wanted); \
    return (PFN_vkVoidFunction)name;                    \
  }
  SPIED(INTERCEPT)
  return find(instance, wanted);
}
