#pragma once

#include "ir/function.h"

namespace treadle {

/// The function with int64 loop variables, indices and layouts. Its blocks must have been reduced to their bodies.
Function widen_indices(const Function& function);
/// The same for one statement, whose symbolic sizes are `sizes`. The buffers declared outside it stay as they are.
Stmt widen_indices(const Stmt& stmt, const VarSet& sizes);

}  // namespace treadle
