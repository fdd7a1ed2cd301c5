// The rules that users apply by name. Each gives the scheduled function, or nothing if it does not fit.

#pragma once

#include <optional>

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

/// Inlines every block that it can, then spreads the rest with `spread_nest`. It fits any function on a GPU.
std::optional<Function> gpu_fallback(const Function& function, const Target& target);

/// Fits elementwise blocks around a two-dimensional transpose of constant size. Tiles go through shared memory, and
/// each thread writes as many rows as the producer unpacks from one word.
std::optional<Function> gpu_transpose(const Function& function, const Target& target);

}  // namespace treadle
