#pragma once

#include "arith/analyzer.h"

namespace treadle {

/// The rules do not search loops nested deeper than this, since each level looks at everything inside it.
inline constexpr int kDeepestSearch = 16;

/// Keeps each element that a loop in `stmt` updates again and again in a local value, and stores it once.
/// `stmt` runs on one thread.
Stmt accumulate_locally(const Stmt& stmt, Analyzer& analyzer);

}  // namespace treadle
