#pragma once

#include "ir/function.h"

namespace treadle {

/// Throws ProgramError if the function is certain to load or store outside an axis of a buffer. An access that may not
/// be made, or whose index is not affine, is left alone.
void check_bounds(const Function& function);

}  // namespace treadle
