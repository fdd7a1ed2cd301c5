// What becomes of a reduction's totals: the maps that follow it, run on each total while it is in a register.

#pragma once

#include "rules/stage.h"

namespace treadle {

struct Epilogue {
  size_t stages = 1;        ///< that it stands for, with the reduction
  std::vector<Var> totals;  ///< of the terms alone: the starts are combined in here
  /// Over the reduction's axes and `totals`. It has at least one store, unless nothing needs the result. No store is to
  /// anything that the reduction's terms or another store's value reads.
  Map map;

  /// The stores at one point of the reduction's axes.
  Stmt at(VarMap<Expr> point, const std::vector<Expr>& values) const;
};

/// The first stage is a reduction. The epilogue takes each following map that reads what the stages so far wrote only
/// at its own point; with none, it just stores the outputs. The reduction must have at least one term at each point,
/// or have identities.
Epilogue epilogue_of(const Stages& stages, Analyzer& analyzer);

}  // namespace treadle
