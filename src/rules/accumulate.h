#pragma once

#include "arith/analyzer.h"

namespace treadle {

/// Keeps each element that a loop in `stmt` updates again and again in a local value, and stores it once.
/// `stmt` runs on one thread.
Stmt accumulate_locally(const Stmt& stmt, Analyzer& analyzer);

}  // namespace treadle
