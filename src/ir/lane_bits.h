// Moves scalar lanes into and out of wider words, by shifts and reinterprets. Lane 0 has the low bits.

#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"

namespace treadle {

/// The bits of `lanes`, end to end, as scalars of `element`. A bool counts as a byte that is 0 or 1.
std::vector<Expr> regroup_bits(std::span<const Expr> lanes, DataType element);

/// What a GPU thread holds a vector in: its own lanes if they fill 32-bit registers, and else unsigned words.
DataType register_type(DataType vector);

/// A vector as its `register_type`, and the way back. Neither changes a bit.
Expr to_registers(const Expr& vector);
Expr from_registers(const Expr& registers, DataType vector);

}  // namespace treadle
