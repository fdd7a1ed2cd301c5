// How a contraction is shared out among blocks and threads that multiply one element at a time.

#pragma once

#include "rules/contraction.h"

namespace treadle {

/// All of its sizes are powers of two, but for `parts`.
struct ThreadTiling {
  /// Of a tile's rows or columns: how many a block has, and how many each of its threads has.
  struct Side {
    int64_t block;
    int64_t thread;

    int64_t threads() const { return block / thread; }
  };

  Side rows;
  Side columns;
  int64_t depth;  ///< of the operands' tiles
  int64_t parts;  ///< that each sum is cut into, for as many blocks

  int64_t threads() const { return rows.threads() * columns.threads(); }
  /// The totals of one thread.
  int64_t patch() const { return rows.thread * columns.thread; }
};

/// The tiles of each operand are in shared memory twice, and each has this many spare elements for each step in depth.
inline constexpr int64_t kSpareElements = 4;

/// The tiling that is likely to be fastest. Nothing if none fits the target.
std::optional<ThreadTiling> choose_thread_tiling(const Contraction& product, const RuleContext& context);

}  // namespace treadle
