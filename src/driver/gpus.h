// What differs from one kind of GPU to the next. A new kind is a row in gpus.cpp.

#pragma once

#include "driver/compile.h"

namespace treadle {

struct GpuBackEnd {
  TargetKind target;
  runtime::Device::Kind device;
  /// Fills in what the user left open.
  Target (*resolve)(Target);
  /// The code and the source of a program, whose plan is left empty. `kernels` is as in `Lowered`, and not empty.
  runtime::Program (*generate)(const std::vector<Function>& kernels, const Target&, const CompileOptions&);
  /// All that `generate` depends on besides the kernels, the target and treadle itself. Nothing if the cache cannot
  /// stand in for it.
  std::optional<std::string> (*circumstances)(const Target&, const CompileOptions&);
};

const GpuBackEnd& gpu_back_end(TargetKind kind);

/// Of the device that the target's `from_device` names, or else of the first. Empty if that is not present.
std::optional<runtime::GpuProperties> properties_for(const Target& target);

// Each kind has a file of its own.
Target resolve_cuda(Target target);
runtime::Program generate_cuda(const std::vector<Function>& kernels, const Target&, const CompileOptions&);
std::optional<std::string> cuda_circumstances(const Target&, const CompileOptions&);
/// A program for the simulator alone, with no plan.
runtime::Program simulate_cuda(const std::vector<Function>& kernels);

runtime::Program generate_opencl(const std::vector<Function>& kernels, const Target&, const CompileOptions&);
Target resolve_metal(Target target);
runtime::Program generate_metal(const std::vector<Function>& kernels, const Target&, const CompileOptions&);
runtime::Program generate_vulkan(const std::vector<Function>& kernels, const Target&, const CompileOptions&);
std::optional<std::string> vulkan_circumstances(const Target&, const CompileOptions&);

}  // namespace treadle
