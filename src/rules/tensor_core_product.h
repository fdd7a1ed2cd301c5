// What the two kernels for contractions on tensor cores share.

#pragma once

#include <numeric>

#include "ir/operators.h"
#include "rules/matrix_operand.h"

namespace treadle {

struct TensorCoreProduct {
  Contraction sums;
  MatrixOperand left, right;
  DataType accumulator;
  /// Which part of the depth a tile sums. If there are several, this is the first of the batch's axes.
  Expr part = int64(0);
  int64_t parts = 1;

  /// The steps that a tile takes, each of `depth` terms, and where one of them starts.
  Expr step_count(int64_t depth) const;
  Expr depth_at(const VarMap<Expr>& batch_point, const Expr& step, int64_t depth) const;
  /// The point of the epilogue.
  VarMap<Expr> point(VarMap<Expr> batch_point, const Expr& row, const Expr& column) const;
  /// The one output, if TMA can store it.
  std::optional<DenseMatrices> dense_result(Analyzer& analyzer) const;
  /// Runs the epilogue on one total, unless it is beyond the result's edges.
  Stmt finish(const Expr& total, const VarMap<Expr>& batch_point, const Expr& row, const Expr& column) const;
};

/// Numbers the tiles of the result in bands, so that those that run at once share their operands in the L2 cache.
struct TileOrder {
  Expr down, across;

  struct Place {
    VarMap<Expr> batch;
    Expr row, column;  ///< in tiles
  };
  Expr count(const Dimension& batch) const;
  Place at(const Expr& number, const Dimension& batch) const;
};

/// What a block does at once.
struct Tiling {
  int64_t rows, columns, depth;
  int64_t stages;
  int64_t parts = 1;
};

/// For `mma.sync`: all the warps copy, and then multiply.
struct WarpTiling : Tiling {
  int64_t warp_rows, warp_columns;

  static WarpTiling choose(const TensorCoreProduct& product, const RuleContext& context);
  Stmt kernel(const TensorCoreProduct& product) const;
};

/// For `wgmma`: one warpgroup loads, and two multiply. Each block takes tile after tile.
struct WarpgroupTiling : Tiling {
  /// Which operand's tiles a cluster of two blocks shares.
  enum class Shared : uint8_t { none, left, right };
  Shared shared = Shared::none;
  /// The two have a tile each, in turn, so that one's epilogue is hidden. Otherwise each has half of the rows.
  bool takes_turns = false;

  /// Results leave through shared memory, in panels of so many rows.
  static constexpr int64_t kPanelRows = 64;
  int64_t panel_columns(DataType type) const { return std::gcd(columns, 128 / type.bytes()); }

  /// Nothing if no tile fits.
  static std::optional<WarpgroupTiling> choose(const TensorCoreProduct& product, const RuleContext& context,
                                               Analyzer& analyzer);
  Stmt kernel(const TensorCoreProduct& product, const Target& target, Analyzer& analyzer) const;
};

/// The shared memory that a `WarpgroupTiling` keeps for its barriers, and for results on their way out.
inline constexpr int64_t kWarpgroupSpareBytes = 33 << 10;

/// In cycles, for adding up the parts of a split depth.
double cost_of_parts(const TensorCoreProduct& product, int64_t parts);

}  // namespace treadle
