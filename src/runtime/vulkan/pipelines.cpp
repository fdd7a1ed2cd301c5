#include "runtime/vulkan/pipelines.h"

#include <cstring>

#include "runtime/vulkan/spirv.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

constexpr int64_t kSharedGranule = 16;

/// A capability of SPIR-V that a device may lack.
struct Feature {
  uint32_t capability;
  bool GpuAbilities::* is_present;
  std::string_view name;
};

constexpr Feature kFeatures[] = {
    {9, &GpuAbilities::has_float16, "float16"},
    {10, &GpuAbilities::has_float64, "float64"},
    {11, &GpuAbilities::has_int64, "int64"},
    {12, &GpuAbilities::has_int64_atomics, "64-bit atomics"},
    {22, &GpuAbilities::has_int16, "int16"},
    {39, &GpuAbilities::has_int8, "int8"},
    {4433, &GpuAbilities::has_16bit_storage, "16-bit buffers"},
    {4448, &GpuAbilities::has_8bit_storage, "8-bit buffers"},
    {6033, &GpuAbilities::has_float32_atomics, "float32 atomics"},
    {6034, &GpuAbilities::has_float64_atomics, "float64 atomics"},
};

void require_features(const Shader& shader, const Adapter& adapter) {
  const GpuProperties& gpu = adapter.properties;
  for (const spirv::Instruction& each : spirv::instructions(shader.code)) {
    if (each.opcode != spirv::kCapability) break;
    const auto* const feature = std::ranges::find(kFeatures, each.operands[0], &Feature::capability);
    if (feature == std::end(kFeatures) || gpu.*feature->is_present) continue;
    throw DeviceError("{} has no {}, which kernel `{}` was compiled to use", gpu.name, feature->name, shader.name)
        .help("compile for this device, with `-from_device` and no `-supports_` option");
  }
  const int64_t most = std::min<int64_t>(adapter.facts.limits.maxPerStageDescriptorStorageBuffers, gpu.max_buffers + 2);
  if (shader.binding_count() > most) {
    throw DeviceError("kernel `{}` needs {} storage buffers, but its limit on {} is {}", shader.name,
                      shader.binding_count(), gpu.name, most)
        .help("pack several tensors into one");
  }
}

/// Asks for as much of IEEE 754 as the device can promise.
std::vector<uint32_t> with_float_controls(std::vector<uint32_t> code,
                                          const VkPhysicalDeviceFloatControlsProperties& device) {
  struct Control {
    uint32_t capability;
    uint32_t mode;
    std::array<VkBool32, 3> is_offered;  // for 16, 32 and 64 bits
    bool is_independent;
  };
  constexpr auto kAll = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
  const Control controls[] = {
      {4464,
       4459,
       {device.shaderDenormPreserveFloat16, device.shaderDenormPreserveFloat32, device.shaderDenormPreserveFloat64},
       device.denormBehaviorIndependence == kAll},
      {4466,
       4461,
       {device.shaderSignedZeroInfNanPreserveFloat16, device.shaderSignedZeroInfNanPreserveFloat32,
        device.shaderSignedZeroInfNanPreserveFloat64},
       true},
      {4467,
       4462,
       {device.shaderRoundingModeRTEFloat16, device.shaderRoundingModeRTEFloat32, device.shaderRoundingModeRTEFloat64},
       device.roundingModeIndependence == kAll},
  };
  const std::vector<spirv::Instruction> all = spirv::instructions(code);
  const uint32_t entry = std::ranges::find(all, spirv::kEntryPoint, &spirv::Instruction::opcode)->operands[1];
  std::vector<uint32_t> declarations;
  std::vector<uint32_t> modes;
  for (const auto& [capability, mode, is_offered, is_independent] : controls) {
    const auto count = std::ranges::count(is_offered, VK_TRUE);
    if (count == 0 || (count < 3 && !is_independent)) continue;
    spirv::append(declarations, spirv::kCapability, {capability});
    for (uint32_t width = 0; width < 3; ++width) {
      if (is_offered[width] != VK_FALSE) spirv::append(modes, spirv::kExecutionMode, {entry, mode, 16U << width});
    }
  }
  if (modes.empty()) return code;
  constexpr std::string_view kExtension = "SPV_KHR_float_controls";
  std::vector<uint32_t> name(kExtension.size() / 4 + 1);
  std::memcpy(name.data(), kExtension.data(), kExtension.size());
  spirv::append(declarations, spirv::kExtension, name);
  spirv::insert_after(code, spirv::kCapability, declarations);
  spirv::insert_after(code, spirv::kEntryPoint, modes);
  return code;
}

}  // namespace

Pipelines::Pipelines(const Shader& shader, Queue& queue)
    : queue_(queue), name_(shader.name), objects_(std::make_shared<Objects>(queue.device)) {
  require_features(shader, queue.adapter);
  if (!shader.messages.empty()) first_message_ = queue.add_messages(shader.messages);

  const std::vector<uint32_t> code = with_float_controls(shader.code, queue.adapter.float_controls);
  const VkShaderModuleCreateInfo module{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = code.size() * sizeof code[0],
                                        .pCode = code.data()};
  check(vk().CreateShaderModule(queue.device, &module, nullptr, &objects_->module), "load kernel `" + name_ + "`");

  std::vector<VkDescriptorSetLayoutBinding> bindings(shader.binding_count());
  for (uint32_t i = 0; i < bindings.size(); ++i)
    bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                            .bindingCount = static_cast<uint32_t>(bindings.size()),
                                            .pBindings = bindings.data()};
  check(vk().CreateDescriptorSetLayout(queue.device, &set, nullptr, &objects_->set_layout), "lay out descriptors");

  const VkPushConstantRange pushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, static_cast<uint32_t>(shader.argument_bytes)};
  const VkPipelineLayoutCreateInfo layout{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
      .setLayoutCount = 1,
      .pSetLayouts = &objects_->set_layout,
      .pushConstantRangeCount = shader.pushes_arguments() && pushed.size != 0 ? 1U : 0U,
      .pPushConstantRanges = &pushed};
  check(vk().CreatePipelineLayout(queue.device, &layout, nullptr, &objects_->layout), "lay out a pipeline");
}

Pipelines::~Pipelines() {
  if (!is_forked()) queue_.retire(std::move(objects_));
}

Pipelines::Objects::~Objects() {
  if (is_forked()) return;
  for (const auto& [constants, pipeline] : pipelines) vk().DestroyPipeline(device, pipeline, nullptr);
  vk().DestroyPipelineLayout(device, layout, nullptr);
  vk().DestroyDescriptorSetLayout(device, set_layout, nullptr);
  vk().DestroyShaderModule(device, module, nullptr);
}

Queue::Pipeline Pipelines::for_launch(const LaunchConfig& config) {
  const int64_t shared_bytes =
      (std::max<int64_t>(config.dynamic_shared_bytes, 1) + kSharedGranule - 1) / kSharedGranule * kSharedGranule;
  const auto word = [](int64_t value) { return static_cast<uint32_t>(value); };
  const Constants constants{word(config.block[0]), word(config.block[1]), word(config.block[2]), word(shared_bytes),
                            first_message_};
  const std::scoped_lock lock(mutex_);
  VkPipeline& pipeline = objects_->pipelines[constants];
  if (pipeline == VK_NULL_HANDLE) pipeline = create(constants);
  return {objects_->set_layout, objects_->layout, pipeline};
}

VkPipeline Pipelines::create(const Constants& constants) const {
  std::array<VkSpecializationMapEntry, std::tuple_size_v<Constants>> entries = {};
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, 4 * id, 4};
  const VkSpecializationInfo values{entries.size(), entries.data(), sizeof constants, constants.data()};
  const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                         .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                   .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                   .module = objects_->module,
                                                   .pName = "main",
                                                   .pSpecializationInfo = &values},
                                         .layout = objects_->layout};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk().CreateComputePipelines(queue_.device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline),
        "compile kernel `" + name_ + "`");
  return pipeline;
}

}  // namespace treadle::runtime::vulkan
