// What a well-formed function is. Types are checked as nodes are made; this checks what no single node can.

#pragma once

#include "ir/function.h"

namespace treadle {

/// Throws ProgramError unless:
/// - each variable and buffer is bound once and used in scope, and each symbolic size is in some parameter's layout;
/// - `break` and `continue` belong to a serial or unrolled loop, or to a `while`;
/// - a launch is not inside another launch or a thread loop, lists its axes in order, and holds no block;
/// - a view has storage, and each region and match fits its buffer.
void verify(const Function& function);

/// As `verify`, and throws InternalError unless `kernel` has the form that lower/lower.h promises.
void verify_kernel(const Function& kernel);

}  // namespace treadle
