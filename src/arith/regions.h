// Boxes of a buffer that contain what is touched.

#pragma once

#include "arith/accesses.h"

namespace treadle {

/// The regions that the block declares. Without a declaration they are inferred: one a buffer, over the block's
/// iterators, in order of first access. Buffers that the block allocates are left out, and so are the reads of its own
/// outputs by a block with an init. These say which buffer a primitive's index means; no check may rest on them.
std::vector<Region> reads_of(const Block& block);
std::vector<Region> writes_of(const Block& block);

/// Bounds on one index of all of `accesses`, as `vars` cover their ranges. Guards are ignored. Nothing if unknown.
std::optional<Interval> touched_interval(const AccessList& accesses, size_t axis, const VarSet& vars,
                                         Analyzer& analyzer);

/// A box around all of `accesses`, which are to one buffer, as `vars` cover their ranges. Guards are ignored, so it
/// may reach outside the buffer. An axis about which nothing is known is taken whole.
Region touched_region(const AccessList& accesses, const VarSet& vars, Analyzer& analyzer);

/// Whether `index` lies on the buffer's `axis`, as two conditions.
Expr is_in_bounds(const Buffer& buffer, size_t axis, const Expr& index);

}  // namespace treadle
