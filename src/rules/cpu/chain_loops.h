// The loops of a chain of reductions on a CPU. Its buffers are flat views.

#pragma once

#include "rules/reduce/chain.h"

namespace treadle {

/// Which way a chain's vectors run.
struct ChainLayout {
  /// Along the last axis of the rows, so that each lane has a row of its own. Otherwise along the last of the columns.
  bool is_across_rows = false;
  int lanes = 1;
  /// How many points of the rows' last axis are done at once.
  int64_t rows_at_once = 1;
};

/// `cycles` is about what one row takes. The extent of a column axis may depend on any row axis but the last, or on
/// that too if one row is done at a time.
Stmt chain_loops(const reduce::Chain& chain, const ChainLayout& layout, const Expr& cycles, const RuleContext& context,
                 Analyzer& analyzer);

}  // namespace treadle
