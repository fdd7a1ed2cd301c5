// Products of a few rows of activations with a large matrix of weights, whose bytes set the time.

#pragma once

#include "rules/contraction.h"

namespace treadle {

/// `total[batch, row, column] = sum over depth of activation * weight * scale`, with one axis for each dimension.
struct FewRows {
  // The shape of one `mma`, whose operands are swapped. A quad of four lanes has two columns and one row.
  static constexpr int64_t kTileRows = 8;
  static constexpr int64_t kTileColumns = 16;
  static constexpr int64_t kTileDepth = 16;
  static constexpr int64_t kQuads = 8;
  static constexpr int64_t kLanes = 4;

  Axis batch, row, column, depth;
  DataType type;  ///< float16 or bfloat16, which holds the activation and the weight exactly
  Expr activation, weight;
  /// A float32 that is the same throughout each group of the depth, and so can multiply the group's sum. Nothing: 1.
  Expr scale;
  int64_t scale_group = 0;
  Var total;
  Stmt epilogue;  ///< the stores at one batch, row and column
};

/// The load that has most of the weights' bytes. So many `elements` of it hold `along_depth` x `along_columns` weights.
struct Packing {
  int64_t bytes = 0;  ///< of an element
  int64_t elements = 1;
  int64_t along_depth = 1;
  int64_t along_columns = 1;
  bool has_adjacent_columns = false;
  int64_t vector_bytes = 0;  ///< the widest load that the strides keep aligned

  double bytes_per_weight() const {
    return static_cast<double>(bytes * elements) / static_cast<double>(along_depth * along_columns);
  }
};

/// A block has one tile of the result. Its teams take turns along the depth, and each computes all of the tile. The
/// warps of a team have columns of their own, and share the activations.
struct FewRowsTiling {
  int64_t rows = 0;          ///< of a block
  int64_t column_tiles = 1;  ///< of a warp
  int64_t column_run = 1;    ///< how many of a thread's columns are neighbours
  int64_t run = 0;           ///< how many neighbours along the depth a thread takes: a multiple of 4
  int64_t runs = 1;          ///< how many of those it takes in a turn
  int64_t team_warps = 1;
  int64_t teams = 1;
  int64_t parts = 1;        ///< how many blocks share the depth
  bool is_cluster = false;  ///< if they are not one, their sums meet in a second kernel
  int64_t stages = 1;       ///< how many turns have their loads in registers or under way

  /// The quickest for so many rows, unless none fits in a block.
  static std::optional<FewRowsTiling> choose(const FewRows& product, const Packing& packing, int64_t rows,
                                             const RuleContext& context);

  int64_t row_tiles() const { return (rows + FewRows::kTileRows - 1) / FewRows::kTileRows; }
  int64_t thread_columns() const { return column_tiles * FewRows::kTileColumns / FewRows::kQuads; }
  int64_t columns() const { return team_warps * column_tiles * FewRows::kTileColumns; }
  /// What a team takes in one turn.
  int64_t depth() const { return FewRows::kLanes * run * runs; }
  int64_t team_threads() const { return team_warps * threads_in(ThreadGroup::warp); }
  int64_t threads() const { return teams * team_threads(); }

  // In shared memory, in words. Both are padded so that a warp's accesses fall in different banks.
  int64_t run_pitch() const { return ((run + 7) / 8 | 1) * 4; }
  int64_t sums_pitch() const { return columns() + 4; }
};

/// Where the depth is in parts that are no cluster, it sums only `part`, which is over the product's batch.
Stmt few_rows_kernel(const FewRows& product, const FewRowsTiling& tiling, const Expr& part, Analyzer& analyzer);

}  // namespace treadle
