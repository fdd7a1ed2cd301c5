// A program's kernels as data, which is what the code generators give and what a file holds.

#pragma once

#include <variant>

#include "runtime/cpu_code.h"
#include "runtime/opencl_kernel.h"
#include "runtime/vulkan/shader.h"

namespace treadle::runtime {

struct CudaCode {
  std::string image;  ///< a cubin, or PTX
  std::vector<std::string> names;
};

using VulkanCode = std::vector<vulkan::Shader>;

using Code = std::variant<std::monostate, CpuCode, CudaCode, OpenClSource, VulkanCode>;

/// A GPU's code is loaded at its first launch, so this needs no driver.
Kernels make_kernels(const Code& code);

}  // namespace treadle::runtime
