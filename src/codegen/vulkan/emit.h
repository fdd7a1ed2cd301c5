#pragma once

#include "ir/function.h"
#include "runtime/vulkan/shader.h"
#include "target/target.h"

namespace treadle::vulkan {

struct GlslSource {
  std::string text;
  runtime::vulkan::Shader shader;  ///< all but its code
  std::vector<uint32_t> aliased;   ///< the bindings whose memory may be written under one name and used under another
};

/// A compute shader, for a kernel as lower/lower.h describes it, with its lanes packed. On lavapipe, a
/// kernel fails if the driver has cut its loops short.
GlslSource emit_glsl(const Function& kernel, const Target& target, bool is_for_lavapipe);

}  // namespace treadle::vulkan
