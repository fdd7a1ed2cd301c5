// How the operands of a contraction reach shared memory, and its result leaves.

#pragma once

#include "rules/contraction.h"

namespace treadle {

/// An access as matrices whose rows are contiguous and start at multiples of 16 bytes, as TMA and `cp.async` need.
struct DenseMatrices {
  Buffer view;             ///< for the caller to declare. Its last two axes are the matrix
  std::vector<Var> batch;  ///< the axes that its others follow

  static std::optional<DenseMatrices> of(const Load& access, const Dimension& batch, const Dimension& outer,
                                         const Dimension& inner, Analyzer& analyzer);
  /// Whether rows longer than a cache line are known to start partway through one.
  bool splits_lines() const;
  std::vector<Expr> indices(const VarMap<Expr>& batch_point, const Expr& outer, const Expr& inner) const;
};

/// One factor of a contraction. Its `side` is the rows or the columns.
class MatrixOperand {
 public:
  /// `uses` is how many products each of its elements is in.
  MatrixOperand(std::string name, Expr value, const Contraction& product, Dimension side, int64_t uses,
                Analyzer& analyzer);

  const std::string& name() const { return name_; }
  DataType type() const { return value_.type(); }
  /// Whether a tile's rows in shared memory run along the depth, and not along the side.
  bool runs_along_depth() const { return runs_along_depth_; }
  /// Nothing if threads must work out its elements.
  const std::optional<DenseMatrices>& dense() const { return dense_; }
  /// Whether it is a load of whole vectors, or else zeros.
  bool is_copy() const { return is_copy_; }
  std::string_view method() const;

  /// A ring of tiles.
  Buffer ring(int64_t stages, int64_t side, int64_t depth) const;
  /// Threads fill one tile of the ring, with zeros beyond the operand's edges. Copies are asynchronous.
  Stmt gather(const Buffer& ring, const Expr& stage, const VarMap<Expr>& batch_point, const Expr& first, const Expr& k,
              ThreadGroup group) const;
  /// `kernel`, after the one that lays the operand out densely, if there is such.
  Stmt prepare(const Stmt& kernel, const RuleContext& context, Analyzer& analyzer) const;

 private:
  void lay_out_densely(Analyzer& analyzer);
  Expr element(VarMap<Expr> point, const Expr& index, const Expr& k) const;

  std::string name_;
  Expr value_;
  Dimension batch_, side_, depth_;
  bool runs_along_depth_ = true;
  bool is_copy_ = false;
  std::optional<DenseMatrices> dense_;
  std::optional<Map> staging_;
};

/// A size for heuristics: a symbolic one is taken to be large.
int64_t likely_size(const Expr& size);
double likely_tiles(const Expr& size, int64_t side);

}  // namespace treadle
