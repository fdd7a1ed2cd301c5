#pragma once

#include "ir/function.h"

namespace treadle {

/// Replaces uses of variables and buffers, all at once and with no folding. Each value has its variable's type.
Expr substitute(const Expr& expr, const VarMap<Expr>& values, const BufferMap<Buffer>& buffers = {});
std::vector<Expr> substitute(const std::vector<Expr>& exprs, const VarMap<Expr>& values);
Stmt substitute(const Stmt& stmt, const VarMap<Expr>& values, const BufferMap<Buffer>& buffers = {});

/// As `substitute`, and everything that `stmt` binds or declares is made anew. Use it for each copy of a statement,
/// since a function binds every variable once.
Stmt fresh_copy(const Stmt& stmt, const VarMap<Expr>& values = {});

}  // namespace treadle
