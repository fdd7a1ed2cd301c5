#pragma once

#include "codegen/vulkan/emit.h"

namespace treadle::vulkan {

/// SPIR-V for Vulkan 1.1. Throws ProgramError if the source does not compile, as when it calls an unknown function.
std::vector<uint32_t> compile_spirv(const GlslSource& source);

/// Some address in glslang's library, which may be a shared one.
const void* glslang_address();

}  // namespace treadle::vulkan
