// From lowered kernels to a Vulkan program.

#include <cstdlib>
#include <fstream>

#include "codegen/vulkan/drivers.h"
#include "codegen/vulkan/glslang.h"
#include "driver/gpus.h"

namespace treadle {
namespace {

/// Into the folder that TREADLE_SPIRV_DIR names, if it is set.
void save_module(const runtime::vulkan::Shader& shader) {
  const char* const folder = std::getenv("TREADLE_SPIRV_DIR");  // NOLINT(concurrency-mt-unsafe)
  if (!folder || *folder == 0) return;
  const std::string_view bytes(reinterpret_cast<const char*>(shader.code.data()), shader.code.size() * 4);
  const std::string path = fmt::format("{}/{}-{:016x}.spv", folder, shader.name, std::hash<std::string_view>()(bytes));
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw ProgramError("cannot write `{}`", path).help("set TREADLE_SPIRV_DIR to a folder that exists, or unset it");
  }
}

}  // namespace

runtime::Program generate_vulkan(const std::vector<Function>& kernels, const Target& target,
                                 const CompileOptions& /*options*/) {
  const std::optional<runtime::GpuProperties> device = properties_for(target);
  const bool is_lavapipe = device && device->name.starts_with("llvmpipe");
  runtime::Program program;
  for (const Function& kernel : kernels) {
    const SiteScope here(kernel.site);
    vulkan::GlslSource source = vulkan::emit_glsl(kernel, target, is_lavapipe);
    source.shader.code = vulkan::compile_spirv(source);
    if (is_lavapipe) vulkan::check_nesting_for_lavapipe(source.shader);
    save_module(source.shader);
    program.kernels.push_back(runtime::vulkan::make_kernel(std::move(source.shader)));
    program.source += (program.source.empty() ? "" : "\n") + source.text;
  }
  return program;
}

}  // namespace treadle
