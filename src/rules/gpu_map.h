#pragma once

#include "rules/map.h"

namespace treadle {

/// Enough to hide latency, and few enough that a multiprocessor holds several blocks.
inline constexpr int64_t kMostThreads = 256;

/// Nothing unless some load runs across the output.
Stmt schedule_in_tiles(const FlatMap& map, const RuleContext& context, Analyzer& analyzer);

}  // namespace treadle
