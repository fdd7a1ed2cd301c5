// Moves what stands around or between loops into them, so that the loops can be spread as one.

#pragma once

#include "rules/host.h"

namespace treadle {

/// `nest` with the lets between its first `depth` loops moved inside those. It stops at a loop whose extent needs one
/// of them, and at a let whose value the nest may change.
Stmt sink_lets(const Stmt& nest, size_t depth = SIZE_MAX);

/// `branch`, whose condition touches no memory, with that condition one step further in. Nothing if it cannot go.
/// It enters only loops whose extents the host can evaluate whatever the condition.
Stmt sink_condition(const If& branch, const Host& host);

/// `body`, the end of a function, with `if c: return` turned into a branch around the rest wherever that is plain.
Stmt without_returns(const Stmt& body);

}  // namespace treadle
