// The usual way to make expressions. Operands are promoted to one type by TVM's rules, and constants are folded to
// what the run would give. A plain integer takes the type of the other operand.

#pragma once

#include <optional>

#include "ir/expr.h"

namespace treadle {

/// `value` in any type of number, broadcast if that is a vector.
Expr constant(DataType type, int64_t value);
Expr float_constant(DataType type, double value);
inline Expr boolean(bool value) { return constant(kBool, value ? 1 : 0); }
inline Expr int64(int64_t value) { return constant(kInt64, value); }
/// The extremes of a type. Those of a float are finite.
Expr min_value(DataType type);
Expr max_value(DataType type);

/// The value of a scalar integer or bool constant, if an int64 can hold it.
std::optional<int64_t> as_int(const Expr& expr);
/// Whether `expr` is the integer or bool constant `value`, in every lane.
bool is_constant(const Expr& expr, int64_t value);
inline bool is_true(const Expr& expr) { return is_constant(expr, 1); }
inline bool is_false(const Expr& expr) { return is_constant(expr, 0); }
/// The scalar inside a broadcast; anything else as it is.
const Expr& unbroadcast(const Expr& expr);

/// The type in which two operands meet. Throws ProgramError if there is none.
DataType promoted(DataType a, DataType b);
/// A scalar may be cast to a vector.
Expr cast(DataType type, const Expr& value);
Expr reinterpret(DataType type, const Expr& value);
/// `value` itself if it has `lanes` lanes already.
Expr broadcast(const Expr& value, int lanes);

Expr binary(BinaryOp op, const Expr& a, const Expr& b);
/// `b` takes the type of `a`, unless it needs an int64.
Expr binary(BinaryOp op, const Expr& a, int64_t b);

template <class T>
concept Operand = std::is_integral_v<T> || std::is_convertible_v<T, Expr>;

inline Expr operator+(const Expr& a, const Operand auto& b) { return binary(BinaryOp::add, a, b); }
inline Expr operator-(const Expr& a, const Operand auto& b) { return binary(BinaryOp::sub, a, b); }
inline Expr operator*(const Expr& a, const Operand auto& b) { return binary(BinaryOp::mul, a, b); }
inline Expr operator-(const Expr& a) { return a * constant(a.type(), -1); }
inline Expr floor_div(const Expr& a, const Operand auto& b) { return binary(BinaryOp::floor_div, a, b); }
inline Expr floor_mod(const Expr& a, const Operand auto& b) { return binary(BinaryOp::floor_mod, a, b); }
inline Expr minimum(const Expr& a, const Operand auto& b) { return binary(BinaryOp::min, a, b); }
inline Expr maximum(const Expr& a, const Operand auto& b) { return binary(BinaryOp::max, a, b); }
inline Expr eq(const Expr& a, const Operand auto& b) { return binary(BinaryOp::eq, a, b); }
inline Expr ne(const Expr& a, const Operand auto& b) { return binary(BinaryOp::ne, a, b); }
inline Expr lt(const Expr& a, const Operand auto& b) { return binary(BinaryOp::lt, a, b); }
inline Expr le(const Expr& a, const Operand auto& b) { return binary(BinaryOp::le, a, b); }
inline Expr gt(const Expr& a, const Operand auto& b) { return binary(BinaryOp::gt, a, b); }
inline Expr ge(const Expr& a, const Operand auto& b) { return binary(BinaryOp::ge, a, b); }

/// `(a + b - 1) // b`: for extents, where b > 0 and the sum is index arithmetic.
inline Expr tiles_of(const Expr& a, const Operand auto& b) { return floor_div(a + (b - 1), b); }
/// The quotient rounded up, for any values. It overflows only where the result does.
Expr ceil_div(const Expr& a, const Expr& b);

/// `a and b`. An absent operand counts as true, so that a predicate can be built up from nothing.
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);
Expr negation(const Expr& value);
/// The operands of nested `and`s, in order; none if `condition` is absent or true.
std::vector<Expr> conjuncts(const Expr& condition);

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise);

/// A call whose type follows from its operands, which are promoted. Integers given to float math become float32.
Expr call(Intrinsic intrinsic, std::vector<Expr> operands = {});

/// One lane of a vector, looking through ramps, broadcasts and shuffles.
Expr extract_lane(const Expr& vector, int lane);
/// Vectors or scalars of one element type, end to end.
Expr concatenate(const std::vector<Expr>& parts);

/// `expr` made again through the functions above, so that its top node is folded.
Expr refold(const Expr& expr);

/// The product of the extents, in int64.
Expr element_count(const std::vector<Expr>& shape);
/// The buffer's strides in int64, worked out from its shape if it is compact.
std::vector<Expr> strides_of(const Buffer& buffer);

}  // namespace treadle
