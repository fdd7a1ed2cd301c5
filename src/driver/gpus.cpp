#include "driver/gpus.h"

#include <algorithm>

#include "runtime/backend.h"

namespace treadle {
namespace {

using DeviceKind = runtime::Device::Kind;

Target resolve_by_device(Target target) {
  if (const auto device = properties_for(target)) target.adopt(*device);
  return target;
}

std::optional<std::string> nothing_else(const Target&, const CompileOptions&) { return ""; }
std::optional<std::string> never_cached(const Target&, const CompileOptions&) { return std::nullopt; }

constexpr GpuBackEnd kBackEnds[] = {
    {TargetKind::cuda, DeviceKind::cuda, resolve_cuda, generate_cuda, cuda_circumstances},
    {TargetKind::opencl, DeviceKind::opencl, resolve_by_device, generate_opencl, nothing_else},
    {TargetKind::vulkan, DeviceKind::vulkan, resolve_by_device, generate_vulkan, vulkan_circumstances},
    {TargetKind::metal, DeviceKind::metal, resolve_metal, generate_metal, never_cached},
};

}  // namespace

const GpuBackEnd& gpu_back_end(TargetKind kind) {
  const auto* const row = std::ranges::find(kBackEnds, kind, &GpuBackEnd::target);
  ensure(row != std::end(kBackEnds), "every kind of GPU has a back end");
  return *row;
}

std::optional<runtime::GpuProperties> properties_for(const Target& target) {
  const runtime::Device device = runtime::in_use({gpu_back_end(target.kind).device, target.device_id});
  std::optional<runtime::GpuProperties> properties = backend_of(device).properties(device.id);
  if (!properties && target.options.contains("from_device")) {
    throw DeviceError("the target `{}` describes the device {}, which is not present", target, device)
        .help("leave out `from_device`, and give the limits and features as options");
  }
  return properties;
}

}  // namespace treadle
