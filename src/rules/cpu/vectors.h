// Pieces that CPU rules build their loops from. Each takes statements written over an axis's own variable.

#pragma once

#include "arith/analyzer.h"
#include "support/function_ref.h"

namespace treadle {

/// Shuffles are quick within aligned blocks of this size, and streaming stores move whole ones.
inline constexpr int kBlockBytes = 16;

/// How many elements of `type` fill a block.
inline int block_lanes(DataType type) { return kBlockBytes / type.bytes(); }

/// A new loop that runs `body` with `axis` at each value in `range`.
Stmt loop_over(const Var& axis, const Range& range, const Stmt& body, LoopKind kind = LoopKind::serial);

/// `body` for the `lanes` points from `axis` on, as one vector.
Stmt in_lanes(const Var& axis, int lanes, const Stmt& body);

/// `body`, which covers `lanes` points from `axis` on, `count` times over from `first` on.
Stmt in_steps(const Var& axis, int lanes, const Expr& first, const Expr& count, const Stmt& body);

/// `body` at each value of `axis` in `range`: whole vectors, and then what is left.
Stmt cover(const Var& axis, const Range& range, int lanes, const Stmt& body, Analyzer& analyzer);

/// Whether a lazy select in `stmt` guards a load by a condition on `axis`.
bool has_guarded_loads(const Stmt& stmt, const Var& axis);

/// Takes the terms that all lanes share out of the guards of loads, so that they become branches and not masks.
Stmt branch_on_uniform_guards(const Stmt& vectors);

/// `vectors` as two versions. Where all its lanes agree on each ordering of indices that guards a load, as they do
/// away from the edges of padding, one branch does the work of the masks. Elsewhere `at_edges` runs.
Stmt without_masks(const Stmt& vectors, const Stmt& at_edges, Analyzer& analyzer);

/// Makes `lanes` of each of `values` from `axis` on, and interleaves them: all the values at the first point, then all
/// those at the second. `store` is given the result in pieces, each with its position. If there are as many values as
/// fill a block and the lanes fill whole blocks, this is a transpose, and each piece belongs to one point.
Stmt interleave(const Var& axis, int lanes, const std::vector<Expr>& values,
                FunctionRef<Stmt(const Expr& piece, int position)> store);

}  // namespace treadle
