// How a chain's points are shared out among threads.
//
// Each axis is cut into cells of a few points: a vector along the axis on which the largest input is contiguous, and a
// few rows where they share a load. A team of threads takes one cell of the rows, and its members take turns at the
// cells of the columns, a few steps at a time. A block holds several teams, and a long row has a team in several
// blocks.

#pragma once

#include "ir/operators.h"
#include "rules/reduce/chain.h"

namespace treadle::reduce {

struct Cut {
  Axis axis;
  int64_t span = 1;  ///< the points of a cell
};

/// An axis of cells for each of `cuts`. The last cell of each may be part empty.
std::vector<Axis> cells_of(const std::vector<Cut>& cuts);
int64_t points_in_cell(const std::vector<Cut>& cuts);

struct Mapping {
  Expr condition;  ///< on the sizes, for using this mapping and not a later one. Nothing: always
  std::vector<Cut> rows;
  /// If there is only one, its cells are whole: they start at `head`, and the points at each end are taken singly.
  std::vector<Cut> columns;
  Expr head = int64(0);  ///< over the rows, and less than a cell
  /// Whether neighbouring threads are of different teams, since memory is contiguous across the rows.
  bool is_across = false;

  int64_t steps = 1;  ///< the cells that a thread loads before it uses any
  /// Whether those steps cover the row, which then stays in registers for all the passes.
  bool is_held = false;
  int64_t stored_steps = 1;  ///< of a held row: how many a thread works out before it stores them
  int64_t registers = 0;     ///< that a thread is to make do with. 0: the back end chooses
  /// Of a team: a power of two or, unless `is_across`, whole warps. It is a constant where there are no shuffles.
  Expr members = int64(1);
  int64_t fewest_members = 1;
  Expr teams = int64(1);     ///< in a block
  int64_t most_threads = 1;  ///< of a block
  Expr parts = int64(1);     ///< the blocks that share a row
  /// Whether those are a cluster. If not, their totals go through memory to another kernel.
  bool is_cluster = false;

  bool is_split() const { return !is_cluster && !is_constant(parts, 1); }
};

/// The last has no condition. There are several only if sizes are symbolic.
std::vector<Mapping> choose_mappings(const Chain& chain, const RuleContext& context, Analyzer& analyzer);

}  // namespace treadle::reduce
