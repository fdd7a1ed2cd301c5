// What keeps a kernel right, or else refuses it, whatever liberties the driver takes.

#pragma once

#include "ir/function.h"
#include "runtime/vulkan/shader.h"

namespace treadle::vulkan {

/// Drivers take `x * 0` for 0 and `x + 0` for x, even when told to keep NaN and the sign of zero. This says both in
/// other ways. It also writes `a * b + c` as `fma`, since nothing else in a shader is fused: see glslang.cpp.
Stmt pin_float_arithmetic(const Stmt& root);

/// Each `else if` nests in SPIR-V, and drivers limit nesting. This cuts a long chain into short ones.
Stmt cut_chains(const Stmt& root);

/// Whether a thread may reach the 65,535 iterations after which lavapipe silently leaves every loop.
bool may_loop_long(const Stmt& root);

/// lavapipe can take minutes to unroll a large loop, so this leaves it only small, innermost ones.
Stmt limit_unrolling(const Stmt& root);

/// Throws ProgramError if a module's branches and loops nest so deeply that lavapipe would silently ignore some.
void check_nesting_for_lavapipe(const runtime::vulkan::Shader& shader);

}  // namespace treadle::vulkan
