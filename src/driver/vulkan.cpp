// From lowered kernels to a Vulkan program.

#include "codegen/vulkan/glslang.h"
#include "driver/gpus.h"

namespace treadle {

runtime::Program generate_vulkan(const std::vector<Function>& kernels, const Target& target,
                                 const CompileOptions& /*options*/) {
  runtime::Program program;
  for (const Function& kernel : kernels) {
    const SiteScope here(kernel.site);
    vulkan::GlslSource source = vulkan::emit_glsl(kernel, target);
    source.shader.code = vulkan::compile_spirv(source);
    program.kernels.push_back(runtime::vulkan::make_kernel(std::move(source.shader)));
    program.source += (program.source.empty() ? "" : "\n") + source.text;
  }
  return program;
}

}  // namespace treadle
