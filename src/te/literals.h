// What the front ends share about numbers that the user writes beside an expression.

#pragma once

#include <optional>

#include "ir/expr.h"

namespace treadle::te {

/// Throws ProgramError for the constant operands that can only be a mistake.
void check_right_operand(BinaryOp op, const Expr& a, const Expr& b);

/// A value and a literal, in a type in which to compare them: the value's, if that can hold the number.
/// `exact` is a real literal before it was rounded.
std::pair<Expr, Expr> comparable(const Expr& value, const Expr& literal, std::optional<double> exact);

}  // namespace treadle::te
