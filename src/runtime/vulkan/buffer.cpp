#include "runtime/vulkan/buffer.h"

#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

/// Vulkan lists the faster of two types first, and has one with the required flags for every buffer.
uint32_t memory_type(const Adapter& adapter, uint32_t allowed, Buffer::Memory where) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  using Choices = std::vector<VkMemoryPropertyFlags>;
  for (const VkMemoryPropertyFlags wanted : where == Buffer::Memory::device
                                                ? Choices{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT}
                                                : Choices{kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMappable}) {
    for (uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (adapter.memory.memoryTypes[type].propertyFlags & wanted) == wanted)
        return type;
    }
  }
  throw DeviceError("{} has no memory for storage buffers", adapter.properties.name);
}

/// Throws for any failure but a lack of memory.
bool has_allocated(VkResult result) {
  const bool is_full = result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
                       result == VK_ERROR_TOO_MANY_OBJECTS;
  if (!is_full) check(result, "allocate memory");
  return !is_full;
}

}  // namespace

std::unique_ptr<Buffer> Buffer::make(const Adapter& adapter, VkDevice device, int64_t bytes, Memory where) {
  auto buffer = std::make_unique<Buffer>(device);
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = static_cast<VkDeviceSize>(bytes),
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!has_allocated(vk().CreateBuffer(device, &info, nullptr, &buffer->handle_))) return nullptr;
  VkMemoryRequirements needs;
  vk().GetBufferMemoryRequirements(device, buffer->handle_, &needs);
  const VkMemoryAllocateInfo request{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                     .allocationSize = needs.size,
                                     .memoryTypeIndex = memory_type(adapter, needs.memoryTypeBits, where)};
  const uint32_t heap = adapter.memory.memoryTypes[request.memoryTypeIndex].heapIndex;
  if (needs.size > adapter.memory.memoryHeaps[heap].size) return nullptr;
  if (!has_allocated(vk().AllocateMemory(device, &request, nullptr, &buffer->memory_))) return nullptr;
  check(vk().BindBufferMemory(device, buffer->handle_, buffer->memory_, 0), "give a buffer its memory");
  if (where == Memory::host)
    check(vk().MapMemory(device, buffer->memory_, 0, VK_WHOLE_SIZE, 0, &buffer->mapped_), "map memory");
  return buffer;
}

std::unique_ptr<Buffer> Buffer::make_mapped(const Adapter& adapter, VkDevice device, int64_t bytes) {
  std::unique_ptr<Buffer> buffer = make(adapter, device, bytes, Memory::host);
  if (!buffer) check(VK_ERROR_OUT_OF_HOST_MEMORY, "share memory with the device");
  return buffer;
}

Buffer::~Buffer() {
  vk().DestroyBuffer(device_, handle_, nullptr);
  vk().FreeMemory(device_, memory_, nullptr);
}

}  // namespace treadle::runtime::vulkan
