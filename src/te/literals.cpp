#include "te/literals.h"

#include "ir/operators.h"
#include "ir/typing.h"

namespace treadle::te {
namespace {

bool are_one_number(const IntImm& a, const IntImm& b) {
  return a.value == b.value && (a.value >= 0 || a.type.is_unsigned() == b.type.is_unsigned());
}

}  // namespace

void check_right_operand(BinaryOp op, const Expr& a, const Expr& b) {
  const DataType type = promoted(a.type(), b.type());
  const auto* number = unbroadcast(b).as<IntImm>();
  if (!number || !type.is_integer()) return;
  if (is_division(op) && number->value == 0) throw ProgramError("`{}` is divided by zero", a);
  if (is_shift(op) && (number->value < 0 || number->value >= type.bits)) {
    throw ProgramError("cannot shift {} by {}", type, b).help("the count must be from 0 to {}", type.bits - 1);
  }
}

std::pair<Expr, Expr> comparable(const Expr& value, const Expr& literal, std::optional<double> exact) {
  const DataType type = value.type().element();
  if (type.is_float()) return {value, exact ? float_constant(type, *exact) : cast(type, literal)};
  if (!type.is_integer() || !literal.type().is_integer()) return {value, literal};
  const Expr typed = cast(type, literal);
  if (are_one_number(*typed.as<IntImm>(), *literal.as<IntImm>())) return {value, typed};
  if (type.bits < 64 && as_int(literal)) return {value, cast(kInt64, literal)};
  // No type holds both, but the number is outside the value's range, all of which compares as zero does.
  return {constant(literal.type().with_lanes(value.type().lanes), 0), literal};
}

}  // namespace treadle::te
