// Small questions about IR that need no arithmetic.

#pragma once

#include "ir/traverse.h"

namespace treadle {

/// Whether any node under `root` is a `Node`.
template <class Node, class Root>
bool contains(const Root& root) {
  bool found = false;
  walk(root, [&](const Node&) { found = true; });
  return found;
}

/// Every variable that is used, whether or not it is bound inside.
VarSet variables_in(const Expr& expr);
VarSet variables_in(const Stmt& stmt);
bool uses(const Expr& expr, const Var& var);
bool uses_any(const Expr& expr, const VarSet& vars);

/// The storage (each buffer's `data`) that something really touches. An address counts as both, unless the
/// row of the intrinsic that takes it says otherwise.
struct StorageUse {
  VarSet read;
  VarSet written;
};
StorageUse storage_use(const Expr& expr);
StorageUse storage_use(const Stmt& stmt);

/// Whether it divides integers, by anything but a constant other than 0.
bool may_divide_by_zero(const Binary& node);

/// Whether `expr` may be evaluated where the program would not: it touches no memory, and divides only by constants.
bool is_speculatable(const Expr& expr);

/// Whether `body`, as the body of a loop, may leave an iteration early.
bool jumps_out(const Stmt& body);

/// How many elements lie from the buffer's first to just past its last, in int64.
Expr span_of(const Buffer& buffer);

/// The variables in the parameters' shapes, strides and offsets, scalar parameters included.
VarSet layout_variables(const Function& function);
/// Those that are a whole extent of a parameter, and so cannot be negative.
VarSet size_variables(const Function& function);

}  // namespace treadle
