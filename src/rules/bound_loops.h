// Lets rules finish a nest whose outer loops the user has bound to blocks. They schedule one iteration of those loops
// as if it were the whole program, and each of their kernels is then launched over the user's loops as well.

#pragma once

#include "arith/analyzer.h"

namespace treadle {

struct BoundNest {
  std::vector<For> loops;  ///< outermost first, without their bodies
  /// Over the variables of `loops`. Wherever that can be had, a block has one iterator a loop, and no predicate.
  std::vector<Stmt> stages;

  /// `kernels` run one iteration. Nothing if the host would have to do something for each.
  Stmt launch(const Stmt& kernels) const;
};

/// Empty unless `nest` has loops bound to blocks outermost, and no other loop with a kind. There are several parts if
/// the last iteration of one of those loops is short. `analyzer` is for indices.
std::vector<BoundNest> as_bound_nests(const Stmt& nest, Analyzer& analyzer);

}  // namespace treadle
