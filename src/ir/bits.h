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

/// Drops the low `count` bits, rounding to nearest with ties to even.
Expr round_off(const Expr& bits, int count);

/// The bits, in a uint32, of the float32 `value` once it is rounded to float16 or to a float8.
Expr narrowed_bits(DataType type, const Expr& value);

}  // namespace treadle
