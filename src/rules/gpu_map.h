#pragma once

#include "rules/map.h"

namespace treadle {

/// The threads of a block, when there is work for `wanted` of them.
int64_t choose_threads(const Expr& wanted, const RuleContext& context);

/// `body` in a kernel with these blocks and threads.
Stmt on_gpu(const Axis& block, const Axis& thread, const Stmt& body);

/// Nothing unless some load runs across the output.
Stmt schedule_in_tiles(const FlatMap& map, const RuleContext& context, Analyzer& analyzer);

}  // namespace treadle
