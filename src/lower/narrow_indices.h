#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

struct Narrowed {
  Function function;
  Expr requirement;  ///< over the symbolic sizes: the function is right only where this holds. Nothing: everywhere
};

/// Unless `expects_small_sizes`, only what fits at every size is narrowed, and there is no requirement.
Narrowed narrow_indices(const Function& function, const Target& target, bool expects_small_sizes);

}  // namespace treadle
