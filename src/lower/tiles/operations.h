// Each tile operation, as the code that one thread runs.

#pragma once

#include "lower/tiles/context.h"

namespace treadle::tiles {

/// `outer` is the first of a nest of `spread` loops.
Stmt lower_spread(const For& outer, Context& context);

/// Of a call of `tile_copy`.
Stmt lower_bulk_copy(const Call& call, Context& context);

/// Of a call of `tile_gemm`. `needs_proxy_fence` is for operands that ordinary stores have written.
Stmt lower_product(const Call& node, bool needs_proxy_fence, Context& context);

}  // namespace treadle::tiles
