// Which copy of a rotating buffer an access is in: `S[(k + 1) % 3, i]` is in copy 1, 2, 0 when `k % 3` is 0, 1, 2.

#pragma once

#include "arith/analyzer.h"
#include "ir/operators.h"

namespace treadle {

struct Rotation {
  Var counter;                  ///< nothing: the copy is not known
  std::vector<int64_t> copies;  ///< for each remainder of the counter

  /// Whether two accesses to one buffer are in different copies whenever the counter is the same for both.
  bool is_apart_from(const Rotation& other) const;
  /// Makes this describe the next iteration of the loop over `var`.
  void advance(const Var& var);
};

/// What is around an access.
struct Surroundings {
  VarMap<Expr> counters;  ///< of the loops that may choose a copy, with their extents
  Expr guard = boolean(true);
};

/// Of an access to a flat buffer, whose first axis was for the copies.
Rotation rotation_of(const Buffer& buffer, const Expr& index, const Surroundings& place, Analyzer& analyzer);

}  // namespace treadle
