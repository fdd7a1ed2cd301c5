// Takes the loads out of the values that one thread computes, so that they are few, wide and all under way at once.
//
//   f16(A[i, 4 * t]), ..., f16(A[i, 4 * t + 3])   =>   A_words = reinterpret(uint32, A[i, ramp(4 * t, 1, 4)])
//                                                      f16(int8(A_words)), ..., f16(int8(A_words >> 24))

#pragma once

#include "rules/map.h"

namespace treadle {

/// `value` at one point, with the integers that this decides folded.
Expr value_at(const Expr& value, const VarMap<Expr>& point, Analyzer& analyzer);

/// Each with the variable that stands for it.
using Loads = std::vector<std::pair<Var, Expr>>;

/// A loop of `body`, whose loads start `stages` iterations early and wait in registers.
Stmt loading_ahead(const Axis& loop, const Loads& loads, int64_t stages, Stmt body);

/// The index of `count` adjacent elements.
Expr adjacent(const Expr& first, int64_t count);

struct Fetched {
  Loads loads;
  std::vector<Expr> values;  ///< over their variables
};

/// A load stays where it is if a lazy select guards it, or if it looks up something loaded by way of `own`, the
/// variables that differ between threads.
Fetched fetch(const std::vector<Expr>& values, const VarSet& own, Analyzer& analyzer);

}  // namespace treadle
