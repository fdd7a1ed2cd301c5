// Expressions and tensors.

#include <cmath>

#include "api/cpp/access.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "te/literals.h"

namespace treadle::api {

using namespace detail;

namespace {

/// A real literal that meets a float64 has its full precision.
std::vector<treadle::Expr> operands_of(const std::vector<Expr>& given) {
  std::vector<treadle::Expr> operands = inner(given);
  if (std::ranges::count(operands, kFloat64, &treadle::Expr::type) == 0) return operands;
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::optional<double> exact = Access::get<Value>(given[i]).exact)
      operands[i] = FloatImm{kFloat64, *exact};
  }
  return operands;
}

Expr apply(BinaryOp op, const Expr& a, const Expr& b) {
  return guarded([&] {
    const std::vector<treadle::Expr> operands = operands_of({a, b});
    const bool are_integers = !operands[0].type().is_float() && !operands[1].type().is_float();
    if (are_integers && op == BinaryOp::div) {
      throw ProgramError("`/` between two integers is ambiguous").help("use `floordiv`, or cast one side to a float");
    }
    te::check_right_operand(op, operands[0], operands[1]);
    return outer(binary(op, operands[0], operands[1]));
  });
}

Expr compare(BinaryOp op, const Expr& a, const Expr& b) {
  return guarded([&] {
    auto [left, right] = std::pair(Access::get<Value>(a), Access::get<Value>(b));
    if (right.is_literal) {
      std::tie(left.expr, right.expr) = te::comparable(left.expr, right.expr, right.exact);
    } else if (left.is_literal) {
      std::tie(right.expr, left.expr) = te::comparable(right.expr, left.expr, left.exact);
    }
    return outer(binary(op, left.expr, right.expr));
  });
}

Expr literal_of(const treadle::Expr& number, std::optional<double> exact = std::nullopt) {
  return Access::make<Expr>(Value{number, exact, true});
}

Expr reduce(BinaryOp op, const Expr& term, const std::vector<Axis>& axes) {
  return guarded([&] {
    const DataType type = inner(term).type();
    const auto extreme = [&](double infinity, const treadle::Expr& finite) {
      return type.is_float() && type.kind != TypeKind::finite_float ? float_constant(type, infinity) : finite;
    };
    const treadle::Expr identity = op == BinaryOp::add   ? constant(type, 0)
                                   : op == BinaryOp::min ? extreme(INFINITY, max_value(type))
                                                         : extreme(-INFINITY, min_value(type));
    const Var total("x", type);
    const Var next("y", type);
    const te::Reducer reducer{{total}, {next}, {binary(op, total, next)}, {identity}};
    return outer(te::reduce({reducer, {inner(term)}, inner(axes), boolean(true)}).front());
  });
}

}  // namespace

Expr Expr::literal(bool number) { return outer(boolean(number)); }
Expr Expr::literal(int64_t number) {
  return literal_of(IntImm{wrap_to(kInt32, number) == number ? kInt32 : kInt64, number});
}

Expr Expr::literal(uint64_t number) {
  const auto bits = static_cast<int64_t>(number);
  return bits < 0 ? literal_of(IntImm{kUInt64, bits}) : literal(bits);
}

Expr Expr::literal(double number) {
  const bool overflows = std::isfinite(number) && std::isinf(round_to(kFloat32, number));
  return literal_of(FloatImm{overflows ? kFloat64 : kFloat32, number}, number);
}

std::string Expr::dtype() const {
  return guarded([&] { return to_string(inner(*this).type()); });
}

Expr Expr::astype(const std::string& dtype) const {
  return guarded([&] {
    const auto& [expr, exact, is_literal] = Access::get<Value>(*this);
    const DataType type = DataType::parse(dtype);
    return outer(exact && type.is_float() ? float_constant(type, *exact) : cast(type, expr));
  });
}

Expr var(const std::string& name, const std::string& dtype) {
  return guarded([&] { return outer(Var(name, DataType::parse(dtype))); });
}

Expr operator+(const Expr& a, const Expr& b) { return apply(BinaryOp::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return apply(BinaryOp::sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return apply(BinaryOp::mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return apply(BinaryOp::div, a, b); }
Expr floordiv(const Expr& a, const Expr& b) { return apply(BinaryOp::floor_div, a, b); }
Expr floormod(const Expr& a, const Expr& b) { return apply(BinaryOp::floor_mod, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return apply(BinaryOp::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return apply(BinaryOp::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return apply(BinaryOp::bit_xor, a, b); }
Expr operator<<(const Expr& a, const Expr& b) { return apply(BinaryOp::shift_left, a, b); }
Expr operator>>(const Expr& a, const Expr& b) { return apply(BinaryOp::shift_right, a, b); }
Expr operator==(const Expr& a, const Expr& b) { return compare(BinaryOp::eq, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return compare(BinaryOp::ne, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return compare(BinaryOp::lt, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return compare(BinaryOp::le, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return compare(BinaryOp::gt, a, b); }
Expr operator>=(const Expr& a, const Expr& b) { return compare(BinaryOp::ge, a, b); }
Expr operator&&(const Expr& a, const Expr& b) { return apply(BinaryOp::logical_and, a, b); }
Expr operator||(const Expr& a, const Expr& b) { return apply(BinaryOp::logical_or, a, b); }
Expr minimum(const Expr& a, const Expr& b) { return apply(BinaryOp::min, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return apply(BinaryOp::max, a, b); }

Expr operator-(const Expr& a) {
  return guarded([&] { return outer(-inner(a)); });
}

Expr operator!(const Expr& a) {
  return guarded([&] { return outer(negation(inner(a))); });
}

Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return guarded([&] {
    const std::vector<treadle::Expr> sides = operands_of({then, otherwise});
    return outer(treadle::if_then_else(inner(condition), sides[0], sides[1]));
  });
}

Expr math(const std::string& name, const std::vector<Expr>& operands) {
  return guarded([&] {
    const std::optional<Intrinsic> intrinsic = find_intrinsic(name);
    if (!intrinsic || !info(*intrinsic).is_lanewise()) throw ProgramError("there is no math function `{}`", name);
    return outer(call(*intrinsic, operands_of(operands)));
  });
}

Axis::operator Expr() const {
  return guarded([&] { return outer(inner(*this).var); });
}

Axis reduce_axis(const Expr& extent, const std::string& name) {
  return guarded([&] { return outer(te::reduce_axis({constant(inner(extent).type(), 0), inner(extent)}, name)); });
}

Expr sum(const Expr& term, const std::vector<Axis>& axes) { return reduce(BinaryOp::add, term, axes); }
Expr max(const Expr& term, const std::vector<Axis>& axes) { return reduce(BinaryOp::max, term, axes); }
Expr min(const Expr& term, const std::vector<Axis>& axes) { return reduce(BinaryOp::min, term, axes); }

std::vector<Expr> Tensor::shape() const {
  return guarded([&] {
    std::vector<Expr> extents;
    for (const treadle::Expr& extent : inner(*this).buffer()->shape) extents.push_back(outer(extent));
    return extents;
  });
}

Expr Tensor::at(const std::vector<Expr>& indices) const {
  return guarded([&] { return outer(inner(*this)(inner(indices))); });
}

Tensor placeholder(const std::vector<Expr>& shape, const std::string& dtype, const std::string& name, Here here) {
  return guarded(here, [&] { return outer(te::placeholder(inner(shape), DataType::parse(dtype), name)); });
}

Tensor compute_at_indices(const std::vector<Expr>& shape, const std::function<Expr(const std::vector<Expr>&)>& value,
                          const std::string& name, Here here) {
  return guarded(here, [&] {
    std::vector<std::string> names;
    while (names.size() < shape.size()) names.push_back(fmt::format("i{}", names.size()));
    const std::vector<te::Axis> axes = te::spatial_axes(inner(shape), names);
    std::vector<Expr> indices;
    for (const te::Axis& axis : axes) indices.push_back(outer(axis.var));
    return outer(te::compute(axes, {inner(value(indices))}, name).front());
  });
}

}  // namespace treadle::api
