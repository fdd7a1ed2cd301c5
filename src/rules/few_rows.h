// Products of a few rows of activations with a large matrix of weights, whose bytes set the time.

#pragma once

#include "rules/contraction.h"

namespace treadle {

/// `total[batch, row, column] = sum over depth of activation * weight`, with one axis for each dimension.
struct FewRows {
  static constexpr int64_t kTileRows = 8;
  static constexpr int64_t kTileColumns = 16;
  static constexpr int64_t kLanesAlongDepth = 4;

  Axis batch, row, column, depth;
  DataType type;  ///< float16 or bfloat16, which holds each operand exactly
  Expr activation, weight;
  Var total;
  Stmt epilogue;  ///< the stores at one batch, row and column
};

/// A block has one tile of the result. Its warps take turns along the depth, and each computes all of the tile.
struct FewRowsTiling {
  int64_t row_tiles = 1;
  int64_t column_tiles = 1;
  int64_t run = 0;     ///< how many neighbours along the depth a thread takes: a multiple of 4
  int64_t runs = 1;    ///< how many of those it loads at once
  int64_t warps = 1;   ///< of a block
  int64_t splits = 1;  ///< how many blocks share the depth. Their sums meet in a second kernel

  int64_t rows() const { return row_tiles * FewRows::kTileRows; }
  int64_t columns() const { return column_tiles * FewRows::kTileColumns; }
  /// What a warp takes in one turn.
  int64_t depth() const { return FewRows::kLanesAlongDepth * run * runs; }
};

Stmt few_rows_kernels(const FewRows& product, const FewRowsTiling& tiling, const RuleContext& context,
                      Analyzer& analyzer);

}  // namespace treadle
