// Stages that can run row by row: reductions over the same columns, and the maps around them. Softmax is
//
//   pass 0:   peak  = max over k of X[i, k]
//   pass 1:   total = sum over k of exp(X[i, k] - peak)
//   pass 2:   out[i, k] = exp(X[i, k] - peak) / total

#pragma once

#include "rules/stage.h"

namespace treadle::reduce {

/// One trip along a row. Its expressions are over the chain's axes and the totals of earlier passes.
struct Pass {
  std::vector<Var> totals;  ///< of the terms alone: whatever uses one combines its start in
  std::vector<Expr> terms;
  std::vector<Expr> identities;
  Combiner combine;  ///< for a total and terms that come after all of its own
  Combiner join;     ///< for any two totals
  /// Whether the order of the combiner's operands may show, as it does where an argmax meets a tie.
  bool minds_order = false;
  /// Whether it shows and nothing in the totals can restore it, so that `join` is of no use.
  bool must_be_in_order = false;
  std::vector<Store> stores;  ///< one for each point. Only the last pass has any
};

/// Nothing in it reads what it stores, but for the old value of the very element that a store is to.
struct Chain {
  size_t stages = 0;  ///< that it stands for
  std::vector<Axis> rows;
  std::vector<Axis> columns;
  std::vector<Pass> passes;
  std::vector<Store> row_stores;  ///< made once for each row, last of all

  bool must_be_in_order() const;
  /// The terms and stored values of every pass.
  std::vector<Expr> point_values() const;
  /// The most 32-bit words that a point takes from one pass to the next, if nothing is worked out twice.
  int64_t kept_words() const;
};

/// The longest chain at the front of the stages.
std::variant<Chain, Declined> as_chain(const Stages& stages, Analyzer& analyzer);

VarSet variables_of(const std::vector<Axis>& axes);

/// Whether `load` may be made even where the program would not make it.
bool is_within_bounds(const Load& load, Analyzer& analyzer);

}  // namespace treadle::reduce
