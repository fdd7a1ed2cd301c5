// Matrix products of any rank, and convolutions: sums of a product of two operands.

#pragma once

#include "rules/epilogue.h"

namespace treadle {

/// Axes that act as one, in row-major order.
struct Dimension {
  std::vector<Axis> axes;
  Expr size;  ///< 1 if there are none

  /// The value of each axis at `position`.
  VarMap<Expr> at(const Expr& position) const { return point_at(axes, position); }
};

/// `total[batch, rows, columns] = sum over depth of left[batch, rows, depth] * right[batch, columns, depth]`, and then
/// the epilogue. The output's fastest axis is among the columns or the batch.
struct Contraction {
  Dimension batch, rows, columns, depth;
  /// Any expressions, without the casts that only widen them to `total`.
  Expr left, right;
  DataType total;
  Epilogue epilogue;
};

/// Of the first stage, or else why it is none.
std::variant<Contraction, Declined> as_contraction(const Stages& stages, Analyzer& analyzer);

}  // namespace treadle
