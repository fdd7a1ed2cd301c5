#pragma once

#include "ir/operators.h"
#include "rules/map.h"

namespace treadle {

/// A map's stores along the axis on which its output is written in vectors.
struct Row {
  Axis axis;
  /// A very short axis inside `axis`. Each of its points is computed in vectors, and those are interleaved.
  std::optional<Axis> bundle;
  std::vector<Store> stores;
  int lanes = 1;
  int64_t packing = 1;  ///< how many points share the smallest packed word that is loaded
  bool has_cheap_masks = false;

  /// When the stores bypass the cache.
  Expr streams = boolean(false);
  /// Streaming stores must be aligned, as they are at every `period`th point of the output. If the row may not start
  /// at one of those, `start` counts the points of the output that come before it.
  Expr start;
  int period = 1;
};

/// Writes the `length` points of the row from `first` on, or those that there are. `length` is a multiple of the lanes
/// and the period, or covers the whole row. If the row has a `start`, every part moves on to the next aligned point,
/// and the first part also writes the points that this passes over.
Stmt write_row(const Row& row, const Expr& first, int64_t length, Analyzer& analyzer);

/// Sets `streams`, `start` and `period`, so that the row streams if it can and `is_wanted` holds. `next` is the axis
/// that changes from one row to the next, if there is one.
void plan_streaming(Row& row, const Expr& is_wanted, const Axis* next, Analyzer& analyzer);

}  // namespace treadle
