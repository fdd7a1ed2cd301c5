#include "codegen/vulkan/glslang.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <algorithm>
#include <mutex>

#include "runtime/vulkan/spirv.h"
#include "support/error.h"

namespace treadle::vulkan {
namespace {

namespace spirv = runtime::vulkan::spirv;

/// Says two things that GLSL cannot, or only variable by variable: that no arithmetic is to be rearranged, and which
/// buffers may be the same memory.
void add_decorations(std::vector<uint32_t>& code, const std::vector<uint32_t>& aliased) {
  std::vector<uint32_t> added;
  for (const spirv::Instruction& each : spirv::instructions(code)) {
    if (each.rounds()) spirv::append(added, spirv::kDecorate, {each.operands[1], spirv::kNoContraction});
    const bool is_binding = each.opcode == spirv::kDecorate && each.operands[1] == spirv::kBinding;
    if (is_binding && std::ranges::binary_search(aliased, each.operands[2])) {
      spirv::append(added, spirv::kDecorate, {each.operands[0], spirv::kAliased});
    }
  }
  spirv::insert_after(code, spirv::kDecorate, added);
}

}  // namespace

std::vector<uint32_t> compile_spirv(const GlslSource& source) {
  static std::once_flag started;
  std::call_once(started, glslang::InitializeProcess);

  // Lowering has checked the target's own limits.
  TBuiltInResource limits = *GetDefaultResources();
  limits.maxComputeWorkGroupSizeX = limits.maxComputeWorkGroupSizeY = limits.maxComputeWorkGroupSizeZ = INT32_MAX;

  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TShader shader(EShLangCompute);
  const char* const text = source.text.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!shader.parse(&limits, 450, false, kRules) || !program.link(kRules)) {
    throw ProgramError("glslang could not compile kernel `{}`:\n{}{}", source.shader.name, shader.getInfoLog(),
                       program.getInfoLog());
  }
  std::vector<uint32_t> code;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), code);
  add_decorations(code, source.aliased);
  return code;
}

const void* glslang_address() { return reinterpret_cast<const void*>(&glslang::InitializeProcess); }

}  // namespace treadle::vulkan
