#pragma once

#include "rules/map.h"

namespace treadle {

/// A map's stores along the axis on which its output is written in vectors.
struct Row {
  Axis axis;
  /// A very short axis inside `axis`. Each of its points is computed in vectors, and those are interleaved.
  std::optional<Axis> bundle;
  std::vector<Store> stores;
  int lanes = 1;
  bool has_cheap_masks = false;

  /// When the stores bypass the cache.
  Expr streams;
  /// Streaming stores must be aligned. If the row's start is not, it is passed by `lead` points, fewer than `period`.
  Expr lead;
  int period = 1;
};

/// Writes the `length` points of the row from `first` on, or those that there are. `length` is a multiple of the lanes
/// and the period, or covers the whole row. A row with a lead moves each part along by that much, and adds the points
/// before it to its first part.
Stmt write_row(const Row& row, const Expr& first, int64_t length, Analyzer& analyzer);

/// Sets `streams`, `lead` and `period`, so that the row streams if it can and `is_wanted` holds. `next` is the axis
/// that changes from one row to the next, if there is one.
void plan_streaming(Row& row, const Expr& is_wanted, const Axis* next, Analyzer& analyzer);

}  // namespace treadle
