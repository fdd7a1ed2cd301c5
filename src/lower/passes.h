// The lowering passes, in the order in which lower.cpp runs them. Each is described at the top of its own file.

#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

Function widen_narrow_floats(const Function& function, const Target& target);
Function pack_lanes(const Function& function, const Target& target);

}  // namespace treadle
