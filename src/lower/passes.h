// The lowering passes, in the order in which lower.cpp runs them. Each is described at the top of its own file.

#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

// From the block level. These four run first, in this order, and leave no block.
Function resolve_matches(const Function& function, const Target& target);
Function hoist_inits(const Function& function, const Target& target);
Function place_buffers(const Function& function, const Target& target);
Function remove_blocks(const Function& function, const Target& target);

Function widen_narrow_floats(const Function& function, const Target& target);
Function pack_lanes(const Function& function, const Target& target);

}  // namespace treadle
