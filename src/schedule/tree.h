// Finding and replacing statements. An edit rebuilds only the path from the root, and shares the rest.

#pragma once

#include "ir/function.h"
#include "support/function_ref.h"

namespace treadle {

/// The statements from a root down to one inside it, both included.
using Path = std::vector<Stmt>;

/// Calls `enter` with the path to each statement, parents first. It returns whether to look inside.
void for_each_path(const Stmt& root, FunctionRef<bool(const Path&)> enter);

/// Empty if there is no such loop or block.
Path path_to_loop(const Stmt& root, const Var& var);
Path path_to_block(const Stmt& root, const std::string& name);

/// The blocks under `stmt` with no other block in between.
std::vector<Stmt> child_blocks(const Stmt& stmt);
/// Where on `path` the nearest block around its end is; 0 if there is none.
size_t scope_depth(const Path& path);

/// `stmt` with `change` applied to each statement directly inside it.
Stmt map_children(const Stmt& stmt, FunctionRef<Stmt(const Stmt&)> change);
/// The root of `path`, with `stmt` in place of the path's end.
Stmt replaced(const Path& path, Stmt stmt);
/// The root of `path`, without its end or the loops that held nothing else.
Stmt removed(Path path);

/// The values of nested loops' variables, outermost first, in the iteration that `position` numbers.
VarMap<Expr> digits_of(const Expr& position, const std::vector<Var>& vars, const std::vector<Expr>& extents);

/// `root` with every buffer over one of the given storages, declared inside it, moved to `scope`.
Stmt with_scope(const Stmt& root, const VarSet& storages, Scope scope);

}  // namespace treadle
