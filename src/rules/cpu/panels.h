// Copies of a product's operands, in the order that its register tile reads them. Whatever the user's expression does
// to an operand is done here: decoding, converting, gathering windows.

#pragma once

#include "rules/contraction.h"
#include "support/function_ref.h"

namespace treadle {

/// What `make` gives, at each of these points of a side, in vectors along its last axis. It may use the side's axes.
Stmt cover_side(const Dimension& side, const Range& points, int lanes, Analyzer& analyzer,
                FunctionRef<Stmt(const Expr& position)> make);

/// The terms that are packed at once: a range of the last axis of the depth, at each of a range of the others' points.
struct DepthBlock {
  Dimension outer;
  Axis inner;
  Range outer_range, inner_range;
  int64_t capacity;  ///< the most terms that there may be

  Expr length() const;
};

/// An operand in the type of the sums, and the rows or the columns that it covers.
struct Factor {
  Expr value;
  Dimension side;
  bool runs_along_depth;
};

/// Each holds `width` points of the side for a block of the depth.
class Panels {
 public:
  /// In a panel that `is_broadcast`, one element is read at a time, so any order will do. Otherwise those of one term
  /// are neighbours.
  Panels(Factor factor, DepthBlock depth, int64_t width, int64_t count, bool is_broadcast, const Target& target);

  const Buffer& buffer() const { return buffer_; }
  Expr place(const Expr& panel, const Expr& point, const Expr& term) const;
  /// Packs these points of the side. The rest of the last panel gets harmless values.
  Stmt fill(const Range& points, Analyzer& analyzer) const;
  /// Asks for one of `shares` of the memory that `fill` will read, for the points from `first_point` on. Nothing if
  /// that stays in the cache anyway, or is not a plain matrix.
  Stmt prefetch(const Expr& first_point, const Expr& share, int64_t shares, Analyzer& analyzer) const;

 private:
  Expr value_at(const Expr& point) const;
  Expr term() const;
  Stmt for_each_run(const Stmt& body) const;
  Stmt copy_along_depth(const Range& points, Analyzer& analyzer) const;
  Stmt transpose(const Range& points, Analyzer& analyzer) const;
  Stmt copy_along_side(const Range& points, Analyzer& analyzer) const;
  Stmt copy_runs(const Range& points, Analyzer& analyzer) const;

  Factor factor_;
  DepthBlock depth_;
  int64_t width_;
  int64_t count_;
  const Target& target_;
  bool has_rows_;  // a point's terms are neighbours
  int64_t row_pitch_;
  int64_t panel_pitch_;
  Buffer buffer_;
  Var run_{"run", kInt64};
};

}  // namespace treadle
