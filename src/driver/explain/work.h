// The two numbers that limit a kernel's speed: the bytes that it must move, and its arithmetic.

#pragma once

#include "ir/function.h"

namespace treadle {

/// All counts are int64.
struct Work {
  /// For each piece of global storage that is declared outside, of the elements that are touched.
  VarMap<Expr> bytes;
  /// On values, not on indices. A multiply-add is two. One that is the same in every iteration of a loop counts once.
  /// Nothing if the count depends on the data.
  Expr operations;
  /// If not, a guard or a loop of varying length was counted in full.
  bool is_exact = true;
};

/// `root` is a part of a function with these parameters.
Work work_in(const Stmt& root, const std::vector<Parameter>& parameters);

}  // namespace treadle
