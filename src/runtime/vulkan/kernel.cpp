// Turns a launch's arguments into bindings and a block of scalars.

#include <bit>
#include <cstring>

#include "runtime/addresses.h"
#include "runtime/launch_limits.h"
#include "runtime/per_device.h"
#include "runtime/small_buffer.h"
#include "runtime/vulkan/pipelines.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

class VulkanKernel final : public Kernel {
 public:
  explicit VulkanKernel(Shader shader) : shader_(std::move(shader)) {}

  void launch(const LaunchConfig& config, std::span<const uint64_t> arguments) const override {
    Queue& queue = Queue::of(config.device_id);
    const GpuProperties& gpu = queue.adapter.properties;
    check_launch_limits(shader_.name, config, gpu, gpu.max_threads_per_block, shader_.static_shared_bytes);
    Pipelines& pipelines =
        *pipelines_.get(config.device_id, [&] { return std::make_unique<Pipelines>(shader_, queue); });

    SmallBuffer<VkDescriptorBufferInfo, 16> bindings(shader_.binding_count());
    SmallBuffer<std::byte, 128> block(shader_.argument_bytes);
    std::ranges::fill(block.span(), std::byte{0});
    size_t bound = 0;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Shader::Parameter& parameter = shader_.parameters[i];
      const DataType type = parameter.type;
      const auto bits = static_cast<int64_t>(arguments[i]);
      const int64_t value = parameter.is_buffer
                                ? bind(parameter, std::bit_cast<void*>(bits), queue.adapter, bindings[bound++])
                                : wrap_to(type.is_integer() ? type : uint_type(type.bits), bits);
      std::memcpy(&block[parameter.offset], &value, !parameter.is_buffer && type.bits == 64 ? 8 : 4);
    }
    queue.dispatch(shader_, pipelines.for_launch(config), bindings.span(), block.span(), config.grid);
  }

 private:
  /// A binding can start only at some offsets. Returns how many elements past it the tensor starts.
  int64_t bind(const Shader::Parameter& parameter, const void* address, const Adapter& adapter,
               VkDescriptorBufferInfo& binding) const {
    const std::optional<BufferPlace> place = find_buffer(address);
    if (!place) throw ArgumentError("`{}` is not in memory that treadle allocated on a Vulkan device", parameter.name);
    const auto alignment =
        std::max<int64_t>(static_cast<int64_t>(adapter.facts.limits.minStorageBufferOffsetAlignment), 16);
    const int64_t start = std::min(place->offset, place->bytes - 1) / alignment * alignment;
    binding = {static_cast<const Buffer*>(place->buffer)->handle(), static_cast<VkDeviceSize>(start),
               static_cast<VkDeviceSize>(place->bytes - start)};
    return (place->offset - start) / parameter.type.bytes();
  }

  Shader shader_;
  mutable PerDevice<std::unique_ptr<Pipelines>> pipelines_;
};

}  // namespace

std::shared_ptr<const Kernel> make_kernel(Shader shader) { return std::make_shared<VulkanKernel>(std::move(shader)); }

}  // namespace treadle::runtime::vulkan
