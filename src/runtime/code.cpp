#include "runtime/code.h"

#include "support/function_ref.h"

namespace treadle::runtime {

Kernels make_kernels(const Code& code) {
  const auto make_vulkan_kernels = [](const VulkanCode& shaders) {
    Kernels kernels;
    for (const vulkan::Shader& shader : shaders) kernels.push_back(vulkan::make_kernel(shader));
    return kernels;
  };
  return std::visit(
      Overloaded{[](std::monostate) { return Kernels(); }, [](const CpuCode& cpu) { return make_cpu_kernels(cpu); },
                 [](const CudaCode& cuda) { return make_cuda_kernels(cuda.image, cuda.names); },
                 [](const OpenClSource& source) { return make_opencl_kernels(source); }, make_vulkan_kernels},
      code);
}

}  // namespace treadle::runtime
