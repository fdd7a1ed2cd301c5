#pragma once

#include "lower/interface.h"
#include "lower/lower.h"

namespace treadle {

/// Takes the kernels out of a lowered function, and makes a plan of what is left. Throws ProgramError for a kernel that
/// is beyond the target's limits, and for work outside every kernel that the host cannot do.
Lowered split_host(const Function& function, const Interface& interface, const Target& target);

}  // namespace treadle
