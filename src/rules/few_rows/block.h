// What the parts of a kernel with few rows have in common: a thread's place, and its sums.

#pragma once

#include "ir/operators.h"
#include "rules/few_rows/product.h"
#include "support/function_ref.h"

namespace treadle {

Buffer scratch(std::string name, DataType type, std::initializer_list<int64_t> extents, Scope scope = Scope::local);

class FewRowsBlock {
 public:
  FewRowsBlock(const FewRows& product, const FewRowsTiling& tiling, Analyzer& analyzer);

  const FewRows& product;
  const FewRowsTiling& tiling;
  Analyzer& analyzer;
  const Axis row_block, column_block, rank;  ///< the last is within the cluster
  const Axis warp, quad, lane;

  /// A new variable, whose range the analyzer knows.
  Axis axis(std::string name, const Expr& extent) const;
  Expr team() const { return floor_div(warp.var, tiling.team_warps); }
  Expr thread() const { return (warp.var * FewRows::kQuads + quad.var) * FewRows::kLanes + lane.var; }

  // Beyond an edge a thread repeats the last row or columns, and their sums are never stored.

  /// The product's row for one of the block's.
  Expr row_at(const Expr& own) const;
  /// The product's column for each of the thread's.
  std::vector<Expr> own_columns() const;

  /// A thread's registers for `mma` to add to.
  Buffer make_sums(std::string name) const;
  /// Gives each sum's tile of rows, which of the thread's two rows there it is for, its column, and its indices.
  void for_each_sum(FunctionRef<void(int64_t, int64_t, int64_t, const std::vector<Expr>&)> action) const;

  /// The kernel that runs `work`, adds up all the threads' `sums` in a fixed order, and runs the epilogue.
  Stmt launch(const Buffer& sums, const Stmt& work) const;

 private:
  Expr place_of(int64_t column) const;
  Stmt shared_out(int64_t count, FunctionRef<Stmt(const Expr&)> body) const;
  Stmt add_up(const Buffer& sums) const;
  Stmt add_up_in_cluster(FunctionRef<Expr(const Expr&)> own_total) const;
  Stmt finish(const Expr& position, const Expr& total) const;
};

}  // namespace treadle
