// From lowered kernels to a Vulkan program.

#include <cstdlib>
#include <fstream>

#include "codegen/vulkan/drivers.h"
#include "codegen/vulkan/glslang.h"
#include "driver/cache/build_identity.h"
#include "driver/gpus.h"

namespace treadle {
namespace {

/// Null unless the user wants each module saved.
const char* spirv_folder() {
  const char* const folder = std::getenv("TREADLE_SPIRV_DIR");  // NOLINT(concurrency-mt-unsafe)
  return folder && *folder != 0 ? folder : nullptr;
}

bool is_for_lavapipe(const Target& target) {
  const std::optional<runtime::GpuProperties> device = properties_for(target);
  return device && device->name.starts_with("llvmpipe");
}

void save_module(const runtime::vulkan::Shader& shader) {
  const char* const folder = spirv_folder();
  if (!folder) return;
  const std::string_view bytes(reinterpret_cast<const char*>(shader.code.data()), shader.code.size() * 4);
  const std::string path = fmt::format("{}/{}-{:016x}.spv", folder, shader.name, std::hash<std::string_view>()(bytes));
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw ProgramError("cannot write `{}`", path).help("set TREADLE_SPIRV_DIR to a folder that exists, or unset it");
  }
}

}  // namespace

runtime::Program generate_vulkan(const std::vector<Function>& kernels, const Target& target,
                                 const CompileOptions& /*options*/) {
  const bool is_lavapipe = is_for_lavapipe(target);
  runtime::Program program;
  auto& shaders = program.code.emplace<runtime::VulkanCode>();
  for (const Function& kernel : kernels) {
    const SiteScope here(kernel.site);
    vulkan::GlslSource source = vulkan::emit_glsl(kernel, target, is_lavapipe);
    source.shader.code = vulkan::compile_spirv(source);
    if (is_lavapipe) vulkan::check_nesting_for_lavapipe(source.shader);
    save_module(source.shader);
    shaders.push_back(std::move(source.shader));
    program.source += (program.source.empty() ? "" : "\n") + source.text;
  }
  return program;
}

std::optional<std::string> vulkan_circumstances(const Target& target, const CompileOptions& /*options*/) {
  const std::optional<std::string> glslang = build_identity(vulkan::glslang_address());
  if (spirv_folder() || !glslang) return std::nullopt;
  return *glslang + (is_for_lavapipe(target) ? " for lavapipe" : "");
}

}  // namespace treadle
