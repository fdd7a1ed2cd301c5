// Shorthand for expressions that take floats apart. Scalars and plain integers spread over a vector's lanes.

#pragma once

#include "ir/operators.h"

namespace treadle {

inline Expr operator&(const Expr& a, int64_t b) { return binary(BinaryOp::bit_and, a, b); }
inline Expr operator|(const Expr& a, const Operand auto& b) { return binary(BinaryOp::bit_or, a, b); }
inline Expr operator<<(const Expr& a, int64_t b) { return binary(BinaryOp::shift_left, a, b); }
inline Expr operator>>(const Expr& a, int64_t b) { return binary(BinaryOp::shift_right, a, b); }

/// Each lane's bits as an `element`.
inline Expr as(DataType element, const Expr& value) {
  return reinterpret(element.with_lanes(value.type().lanes), value);
}
/// Each lane's value as an `element`.
inline Expr to(DataType element, const Expr& value) { return cast(element.with_lanes(value.type().lanes), value); }

/// The casts from a float32 to any narrower float, and from a float16 or a bfloat16 back, with no such cast in them.
Expr narrowed_by_bits(DataType type, const Expr& value);
Expr widened_by_bits(const Expr& value);

}  // namespace treadle
