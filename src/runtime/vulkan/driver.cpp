#include "runtime/vulkan/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <set>

#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

/// Shaders index with 32 bits.
constexpr int64_t kMostBufferBytes = int64_t{1} << 31;
/// Bounds the pools of descriptors.
constexpr uint32_t kMostBindings = 1024;
/// A device with fewer has none to spare.
constexpr int kManyBindings = 16;

Functions functions;
bool has_forked = false;

VkInstance create_instance() {
  void* const library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(library ? dlsym(library, "vkGetInstanceProcAddr") : nullptr);
  if (!find) return nullptr;
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "treadle", .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (!create || create(&info, nullptr, &instance) != VK_SUCCESS) return nullptr;
  bool is_complete = true;
#define TREADLE_FIND(name)                                                     \
  functions.name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name)); \
  is_complete &= functions.name != nullptr;
  TREADLE_VULKAN_FUNCTIONS(TREADLE_FIND)
#undef TREADLE_FIND
  return is_complete ? instance : nullptr;
}

/// The items of a query that is made twice, first for their number.
template <class Item>
std::vector<Item> enumerate(auto query, auto... arguments) {
  uint32_t count = 0;
  query(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  query(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

/// What a device offers beyond the core, in chains that both ask about it and enable it.
struct Offer {
  explicit Offer(VkPhysicalDevice device) {
    std::set<std::string> offered;
    for (const auto& each :
         enumerate<VkExtensionProperties>(vk().EnumerateDeviceExtensionProperties, device, nullptr)) {
      offered.insert(each.extensionName);
    }
    const auto link = [&](auto& head, auto& item, const char* extension = nullptr) {
      if (extension && !offered.contains(extension)) return;
      if (extension) extensions.push_back(extension);
      item.pNext = std::exchange(head.pNext, &item);
    };
    link(features, storage16);
    link(features, storage8, VK_KHR_8BIT_STORAGE_EXTENSION_NAME);
    link(features, narrow, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
    link(features, long_atomics, VK_KHR_SHADER_ATOMIC_INT64_EXTENSION_NAME);
    link(features, float_atomics, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
    link(properties, subgroups);
    link(properties, float_controls, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
    link(properties, driver, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME);
    link(properties, nvidia, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
    vk().GetPhysicalDeviceFeatures2(device, &features);
    vk().GetPhysicalDeviceProperties2(device, &properties);
    // Some of the core's other features, such as robust access, cost time.
    const VkPhysicalDeviceFeatures core = features.features;
    features.features = {
        .shaderFloat64 = core.shaderFloat64, .shaderInt64 = core.shaderInt64, .shaderInt16 = core.shaderInt16};
  }
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  std::vector<const char*> extensions;
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage16{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  VkPhysicalDevice8BitStorageFeatures storage8{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDeviceShaderFloat16Int8Features narrow{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceShaderAtomicInt64Features long_atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_INT64_FEATURES};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};

  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupProperties subgroups{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceFloatControlsProperties float_controls{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
};

GpuProperties describe(const Offer& offer) {
  const VkPhysicalDeviceProperties& facts = offer.properties.properties;
  const VkPhysicalDeviceLimits& limits = facts.limits;
  const VkPhysicalDeviceFeatures& core = offer.features.features;
  GpuProperties gpu;
  gpu.name = facts.deviceName;
  gpu.driver = fmt::format("Vulkan {}.{}, {} {}", VK_API_VERSION_MAJOR(facts.apiVersion),
                           VK_API_VERSION_MINOR(facts.apiVersion), offer.driver.driverName, offer.driver.driverInfo);
  gpu.processors = offer.nvidia.shaderSMCount != 0 ? static_cast<int>(offer.nvidia.shaderSMCount) : 16;  // a guess
  gpu.warp_size = static_cast<int>(std::max(offer.subgroups.subgroupSize, 1U));
  gpu.max_threads_per_block = static_cast<int>(limits.maxComputeWorkGroupInvocations);
  for (size_t axis = 0; axis < 3; ++axis) {
    gpu.max_block[axis] = limits.maxComputeWorkGroupSize[axis];
    gpu.max_grid[axis] = std::min<int64_t>(limits.maxComputeWorkGroupCount[axis], INT32_MAX);
  }
  gpu.max_shared_bytes = limits.maxComputeSharedMemorySize;
  gpu.max_buffer_bytes = std::min<int64_t>(limits.maxStorageBufferRange, kMostBufferBytes);
  gpu.max_buffers = static_cast<int>(std::min(limits.maxPerStageDescriptorStorageBuffers, kMostBindings));
  if (gpu.max_buffers >= kManyBindings) gpu.max_buffers -= 2;  // for the block of arguments, and the log
  gpu.has_shuffles = false;
  // Kernels use it only to convert, and without this promise a conversion may round toward zero.
  gpu.has_float16 = offer.narrow.shaderFloat16 && offer.float_controls.shaderRoundingModeRTEFloat16;
  gpu.has_float64 = core.shaderFloat64;
  gpu.has_int8 = offer.narrow.shaderInt8;
  gpu.has_int16 = core.shaderInt16;
  gpu.has_int64 = core.shaderInt64;
  gpu.has_8bit_storage = offer.storage8.storageBuffer8BitAccess;
  gpu.has_16bit_storage = offer.storage16.storageBuffer16BitAccess;
  gpu.has_int64_atomics = offer.long_atomics.shaderBufferInt64Atomics && offer.long_atomics.shaderSharedInt64Atomics;
  gpu.has_float32_atomics = offer.float_atomics.shaderBufferFloat32AtomicAdd;
  gpu.has_float64_atomics = offer.float_atomics.shaderBufferFloat64AtomicAdd;
  return gpu;
}

std::optional<Adapter> examine(VkPhysicalDevice device) {
  Adapter adapter{device};
  vk().GetPhysicalDeviceProperties(device, &adapter.facts);
  const auto families = enumerate<VkQueueFamilyProperties>(vk().GetPhysicalDeviceQueueFamilyProperties, device);
  const auto computes =
      std::ranges::find_if(families, [](const auto& family) { return family.queueFlags & VK_QUEUE_COMPUTE_BIT; });
  if (adapter.facts.apiVersion < VK_API_VERSION_1_1 || computes == families.end()) return std::nullopt;
  adapter.queue_family = computes - families.begin();
  adapter.timestamp_bits = computes->timestampValidBits;
  vk().GetPhysicalDeviceMemoryProperties(device, &adapter.memory);
  const Offer offer(device);
  adapter.float_controls = offer.float_controls;
  adapter.properties = describe(offer);
  return adapter;
}

std::vector<Adapter> find_adapters() {
  std::vector<Adapter> found;
  VkInstance instance = create_instance();
  if (!instance) return found;
  pthread_atfork(nullptr, nullptr, [] { has_forked = true; });
  for (VkPhysicalDevice device : enumerate<VkPhysicalDevice>(vk().EnumeratePhysicalDevices, instance)) {
    if (auto adapter = examine(device); adapter && found.size() < kMaxDevices) found.push_back(std::move(*adapter));
  }
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    const VkPhysicalDeviceType type = adapter.facts.deviceType;
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
  });
  return found;
}

}  // namespace

const Functions& vk() { return functions; }

bool is_forked() { return has_forked; }

void check(VkResult result, std::string_view action) {
  if (result == VK_SUCCESS) return;
  const std::string reason = result == VK_ERROR_OUT_OF_HOST_MEMORY     ? "the host is out of memory"
                             : result == VK_ERROR_OUT_OF_DEVICE_MEMORY ? "the device is out of memory"
                             : result == VK_ERROR_DEVICE_LOST
                                 ? "the device was lost, as it is when a kernel faults or runs too long"
                                 : fmt::format("the driver gave the VkResult {}", static_cast<int>(result));
  throw DeviceError("Vulkan could not {}: {}", action, reason);
}

const std::vector<Adapter>& adapters() {
  static const auto* const all = new std::vector(find_adapters());  // never destroyed, as tensors may outlive it
  return *all;
}

VkDevice create_device(const Adapter& adapter) {
  const Offer offer(adapter.handle);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &offer.features,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(offer.extensions.size()),
                                .ppEnabledExtensionNames = offer.extensions.data()};
  VkDevice device = nullptr;
  check(vk().CreateDevice(adapter.handle, &info, nullptr, &device), "open " + adapter.properties.name);
  return device;
}

}  // namespace treadle::runtime::vulkan
