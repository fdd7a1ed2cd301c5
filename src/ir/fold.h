// The value of a node whose operands are scalar constants: exactly what a run would give, or else nothing.

#pragma once

#include "ir/expr.h"

namespace treadle {

Expr fold_binary(BinaryOp op, const Expr& a, const Expr& b);
Expr fold_cast(DataType type, const Expr& value);
Expr fold_reinterpret(DataType type, const Expr& value);
/// Folds only functions that are exact, since a target's `exp` need not match the host's to the last bit.
Expr fold_call(Intrinsic intrinsic, const std::vector<Expr>& operands);

}  // namespace treadle
