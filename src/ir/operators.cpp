#include "ir/operators.h"

#include <numeric>

#include "ir/fold.h"
#include "ir/intrinsic.h"
#include "ir/traverse.h"
#include "ir/typing.h"

namespace treadle {
namespace {

DataType promoted_element(DataType a, DataType b) {
  if (a == b) return a;
  if (a.is_float() != b.is_float()) return a.is_float() ? a : b;
  if (a.is_bool() || b.is_bool()) return a.is_bool() ? b : a;
  if (a.is_float() && std::min(a.bits, b.bits) == 8) return a.bits == b.bits ? kFloat32 : a.bits > b.bits ? a : b;
  if (a.kind == TypeKind::bfloat || b.kind == TypeKind::bfloat) return a.kind == TypeKind::bfloat ? b : a;
  if (a.bits != b.bits) return a.bits > b.bits ? a : b;
  return a.is_unsigned() ? a : b;
}

/// The result of an integer or bool operation that one constant operand decides, or nothing.
Expr fold_identity(BinaryOp op, const Expr& a, const Expr& b) {
  const auto absorbs = [](const Expr& constant, int64_t value, const Expr& other) {
    return is_constant(constant, value) && other.effect() != Effect::writes;
  };
  const auto with = [&](int64_t neutral, std::optional<int64_t> absorbing) -> Expr {
    if (is_constant(a, neutral)) return b;
    if (is_constant(b, neutral)) return a;
    if (absorbing && absorbs(a, *absorbing, b)) return a;
    return absorbing && absorbs(b, *absorbing, a) ? b : Expr();
  };
  using enum BinaryOp;
  switch (op) {
    case add:
    case bit_or:
    case bit_xor: return with(0, std::nullopt);
    case mul:
    case logical_and: return with(1, 0);
    case logical_or: return with(0, 1);
    case sub:
    case shift_left:
    case shift_right: return is_constant(b, 0) ? a : Expr();
    case div:
    case floor_div: return is_constant(b, 1) ? a : Expr();
    case mod:
    case floor_mod: return absorbs(b, 1, a) ? constant(a.type(), 0) : Expr();
    default: return {};
  }
}

Expr choose(const Expr& condition, const Expr& then, const Expr& otherwise, bool is_lazy) {
  DataType type = promoted(then.type(), otherwise.type());
  if (type.is_scalar()) type = type.with_lanes(condition.type().lanes);
  const Select node{unbroadcast(condition), cast(type, then), cast(type, otherwise), is_lazy};
  type_of(node);
  if (is_true(condition)) return node.then;
  return is_false(condition) ? node.otherwise : node;
}

}  // namespace

Expr constant(DataType type, int64_t value) { return cast(type, IntImm{kInt64, value}); }

Expr float_constant(DataType type, double value) { return cast(type, FloatImm{kFloat64, value}); }

Expr min_value(DataType type) {
  if (type.is_float()) return float_constant(type, -largest_finite(type));
  return constant(type, type.is_signed() ? int64_t{-1} << (type.bits - 1) : 0);
}

Expr max_value(DataType type) {
  if (type.is_float()) return float_constant(type, largest_finite(type));
  return constant(type, type.is_signed() ? ~(int64_t{-1} << (type.bits - 1)) : -1);
}

std::optional<int64_t> as_int(const Expr& expr) {
  const auto* number = expr.as<IntImm>();
  if (!number || (number->type.is_unsigned() && number->value < 0)) return std::nullopt;
  return number->value;
}

bool is_constant(const Expr& expr, int64_t value) { return as_int(unbroadcast(expr)) == value; }

const Expr& unbroadcast(const Expr& expr) {
  const auto* node = expr.as<Broadcast>();
  return node ? node->value : expr;
}

DataType promoted(DataType a, DataType b) {
  if (!a.is_number() || !b.is_number() || (a.is_vector() && b.is_vector() && a.lanes != b.lanes)) {
    throw ProgramError("cannot combine {} with {}", a, b);
  }
  return promoted_element(a.element(), b.element()).with_lanes(std::max(a.lanes, b.lanes));
}

Expr cast(DataType type, const Expr& value) {
  if (value.type() == type) return value;
  const bool is_uniform = value.type().is_scalar() || (value.as<Broadcast>() && value.type().lanes == type.lanes);
  if (type.is_vector() && is_uniform) return Broadcast{cast(type.element(), unbroadcast(value)), type.lanes};
  const Cast node{type, value};
  type_of(node);
  const Expr folded = fold_cast(type, value);
  return folded ? folded : node;
}

Expr reinterpret(DataType type, const Expr& value) {
  if (value.type() == type) return value;
  const Reinterpret node{type, value};
  type_of(node);
  if (const auto* inner = value.as<Reinterpret>()) return reinterpret(type, inner->value);
  const Expr folded = fold_reinterpret(type, value);
  return folded ? folded : node;
}

Expr broadcast(const Expr& value, int lanes) { return value.type().lanes == lanes ? value : Broadcast{value, lanes}; }

Expr binary(BinaryOp op, const Expr& a, const Expr& b) {
  const DataType type = promoted(a.type(), b.type());
  const Binary node{op, cast(type, a), cast(type, b)};
  type_of(node);
  if (node.a.as<Broadcast>() && node.b.as<Broadcast>()) {
    return Broadcast{binary(op, unbroadcast(node.a), unbroadcast(node.b)), type.lanes};
  }
  if (Expr folded = fold_binary(op, node.a, node.b)) return folded;
  if (Expr folded = fold_identity(op, node.a, node.b)) return folded;
  return node;
}

Expr binary(BinaryOp op, const Expr& a, int64_t b) {
  const DataType type = a.type().element();
  const bool fits = type.is_float() || (type.is_number() && wrap_to(type, b) == b);
  return binary(op, a, constant(fits ? type : kInt64, b));
}

Expr ceil_div(const Expr& a, const Expr& b) {
  const Expr quotient = floor_div(a, b);
  return quotient + cast(quotient.type(), ne(floor_mod(a, b), 0));
}

Expr both(const Expr& a, const Expr& b) {
  if (!a || !b) return a ? a : b;
  return binary(BinaryOp::logical_and, a, b);
}

Expr either(const Expr& a, const Expr& b) { return binary(BinaryOp::logical_or, a, b); }

Expr negation(const Expr& value) {
  type_of(Not{value});
  if (const auto* inner = value.as<Not>()) return inner->value;
  if (const auto known = as_int(unbroadcast(value))) return constant(value.type(), 1 - *known);
  return Not{value};
}

std::vector<Expr> conjuncts(const Expr& condition) {
  std::vector<Expr> found;
  std::unordered_set<const void*> seen;
  std::vector<Expr> pending{condition};
  while (!pending.empty()) {
    const Expr next = std::move(pending.back());
    pending.pop_back();
    if (!next || is_true(next) || !seen.insert(next.address()).second) continue;
    if (const auto* node = next.as<Binary>(); node && node->op == BinaryOp::logical_and) {
      pending.insert(pending.end(), {node->b, node->a});
    } else {
      found.push_back(next);
    }
  }
  return found;
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return choose(condition, then, otherwise, false);
}

Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return choose(condition, then, otherwise, true);
}

Expr call(Intrinsic intrinsic, std::vector<Expr> operands) {
  const IntrinsicInfo& row = info(intrinsic);
  if (row.typing == Typing::exchange && operands.size() > 1) return Call{operands[1].type(), intrinsic, operands};
  if (!row.is_lanewise() || operands.empty()) return Call{row.result, intrinsic, std::move(operands)};
  DataType type = operands[0].type();
  for (const Expr& operand : operands) type = promoted(type, operand.type());
  const bool wants_floats = row.typing == Typing::floats || row.typing == Typing::float_test;
  if (wants_floats && !type.is_float()) type = kFloat32.with_lanes(type.lanes);
  for (Expr& operand : operands) operand = cast(type, operand);
  const Call node{row.typing == Typing::float_test ? kBool.with_lanes(type.lanes) : type, intrinsic, operands};
  type_of(node);
  const Expr folded = fold_call(intrinsic, operands);
  return folded ? folded : node;
}

Expr extract_lane(const Expr& vector, int lane) {
  if (vector.type().is_scalar() || vector.as<Broadcast>()) return unbroadcast(vector);
  if (const auto* ramp = vector.as<Ramp>()) return ramp->base + ramp->stride * constant(ramp->base.type(), lane);
  if (const auto* shuffle = vector.as<Shuffle>()) {
    int position = shuffle->lanes[lane];
    for (const Expr& part : shuffle->vectors) {
      if (position < part.type().lanes) return extract_lane(part, position);
      position -= part.type().lanes;
    }
  }
  return Shuffle{{vector}, {lane}};
}

Expr concatenate(const std::vector<Expr>& parts) {
  if (parts.size() == 1) return parts[0];
  size_t count = 0;
  for (const Expr& part : parts) count += part.type().lanes;
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), 0);
  return Shuffle{parts, std::move(lanes)};
}

Expr refold(const Expr& expr) {
  const SiteScope here(expr.site());
  const Expr result = match(
      expr, [](const Cast& node) { return cast(node.type, node.value); },
      [](const Reinterpret& node) { return reinterpret(node.type, node.value); },
      [](const Binary& node) { return binary(node.op, node.a, node.b); },
      [](const Not& node) { return negation(node.value); },
      [](const Select& node) { return choose(node.condition, node.then, node.otherwise, node.is_lazy); },
      [&](const Shuffle& node) {
        return node.lanes.size() == 1 ? extract_lane(concatenate(node.vectors), node.lanes[0]) : expr;
      },
      [&](const Call& node) { return info(node.intrinsic).is_lanewise() ? call(node.intrinsic, node.operands) : expr; },
      [&](const auto&) { return expr; });
  return identical(result, expr) ? expr : result;
}

Expr element_count(const std::vector<Expr>& shape) {
  Expr count = int64(1);
  for (const Expr& extent : shape) {
    int64_t product = 0;
    if (__builtin_mul_overflow(as_int(count).value_or(1), as_int(extent).value_or(1), &product)) {
      throw ProgramError("shape ({}) has more than 2**63 elements", join(shape));
    }
    count = count * cast(kInt64, extent);
  }
  return count;
}

std::vector<Expr> strides_of(const Buffer& buffer) {
  std::vector<Expr> strides(buffer.rank());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const auto inner = buffer->shape.begin() + static_cast<ptrdiff_t>(axis) + 1;
    strides[axis] =
        buffer->strides.empty() ? element_count({inner, buffer->shape.end()}) : cast(kInt64, buffer->strides[axis]);
  }
  return strides;
}

}  // namespace treadle
