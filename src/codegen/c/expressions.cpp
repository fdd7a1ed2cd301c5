#include "codegen/c/expressions.h"

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/traverse.h"

namespace treadle::c {
namespace {

/// C computes on these as `int`.
bool is_promoted(DataType type) { return !type.is_float() && type.bits < 32; }

/// Whether C's promotion turns any `from` into the same value of `to`, so that a cast would say nothing.
bool promotes_to(DataType to, DataType from) {
  if (!is_promoted(from) || !to.is_integer()) return false;
  return to == kInt32 ||
         (is_promoted(to) && (from.is_bool() || (to.bits > from.bits && (to.is_signed() || from.is_unsigned()))));
}

std::string_view symbol(BinaryOp op) {
  static constexpr std::string_view kSymbols[] = {"+", "-",  "*",  "/",  "%",  "",  "",   "",  "",   "&",  "|",
                                                  "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=", "&&", "||"};
  const std::string_view text = kSymbols[static_cast<int>(op)];
  ensure(!text.empty(), "lowering or the dialect deals with every operator that C lacks");
  return text;
}

/// The name of a `min` or `max` of floats that passes NaN on, and puts -0 below 0.
std::string define_extreme(Dialect& dialect, BinaryOp op, DataType type) {
  const bool is_min = op == BinaryOp::min;
  std::string name = fmt::format("{}{}", is_min ? "minimum" : "maximum", type.bits);
  // A float64 goes through a float32, which keeps a zero's sign and needs no 64-bit integer.
  const Code bits = dialect.reinterpret(kInt32, kFloat32, type == kFloat32 ? Code{"a"} : dialect.cast(kFloat32, {"a"}));
  dialect.define_function(fmt::format("{0} {1}({0} a, {0} b)", dialect.type_name(type), name),
                          fmt::format("return isnan(a) || a {} b || (a == b && {} {} 0) ? a : b;", is_min ? "<" : ">",
                                      bits, is_min ? "<" : ">="));
  return name;
}

/// A compiler takes it that no divisor is 0, and so might drop the guard of a load whose stand-in is 0.
Code nonzero(Dialect& dialect, DataType type, const Code& divisor) {
  const DataType whole = is_promoted(type) ? kInt32 : type;
  const std::string name = fmt::format("nonzero_{}", whole);
  dialect.define_function(
      fmt::format("{0} {1}({0} a)", dialect.type_name(whole), name),
      fmt::format("return a == {} ? {} : a;", dialect.literal(IntImm{whole, 0}), dialect.literal(IntImm{whole, 1})));
  return call_to(name, {whole == type ? divisor : dialect.cast(whole, divisor)});
}

}  // namespace

std::string helper_for(const Call& call, const Dialect& dialect) {
  const bool is_lacking = info(call.intrinsic).is_lanewise() && dialect.lacks(call.intrinsic, call.operands[0].type());
  return is_lacking ? fmt::format("{}_{}", call.intrinsic, call.operands[0].type()) : "";
}

const std::string& ExpressionWriter::declare(const Var& var) { return variables_[var] = names_.claim(var.name()); }

const std::string& ExpressionWriter::declare(const Buffer& buffer) {
  const std::string& name = buffers_[buffer] = names_.claim(buffer->name);
  variables_.try_emplace(buffer->data, name);
  return name;
}

Code ExpressionWriter::element(const Buffer& buffer, const std::vector<Expr>& indices) {
  const auto name = buffers_.find(buffer);
  ensure(name != buffers_.end(), "a kernel declares the buffers that it uses");
  return {fmt::format("{}[{}]", name->second, (*this)(extract_lane(indices.front(), 0)))};
}

Code ExpressionWriter::operator()(const Expr& expr) {
  ExpressionWriter& code = *this;
  const SiteScope here(expr.site());
  return match(
      expr, [&](const IntImm& number) { return dialect_.literal(number); },
      [&](const FloatImm& number) { return dialect_.literal(number); },
      [&](const StringImm& text) { return quoted(text.value); },
      [&](const Variable&) {
        const auto name = variables_.find(Var::from(expr));
        ensure(name != variables_.end(), "a kernel binds the variables that it uses");
        return Code{name->second};
      },
      [&](const Not& node) { return prefix("!", code(node.value)); },
      [&](const Select& node) { return choice(code(node.condition), code(node.then), code(node.otherwise)); },
      [&](const Load& load) { return dialect_.load(load, element(load.buffer, load.indices)); },
      [&](const AddressOf& address) { return dialect_.address(element(address.buffer, address.indices)); },
      [&](const Broadcast& node) { return dialect_.vector(expr.type(), std::vector(node.lanes, code(node.value))); },
      [&](const Ramp&) { return lane_by_lane(expr.type(), [&](int lane) { return extract_lane(expr, lane); }); },
      [&](const auto& node) { return write(node); });
}

Code ExpressionWriter::lane_by_lane(DataType type, FunctionRef<Expr(int)> lane_at) {
  std::vector<Code> lanes(type.lanes);
  for (int lane = 0; lane < type.lanes; ++lane) lanes[lane] = (*this)(lane_at(lane));
  return dialect_.vector(type, lanes);
}

Code ExpressionWriter::wrapped(DataType type, const Code& value) {
  return is_promoted(type) ? dialect_.cast(type, value) : value;
}

Code ExpressionWriter::write(const Cast& node) {
  const DataType from = node.value.type();
  if (node.type.is_vector()) {
    if (from.bits == 8 && node.type.bits == 8) return (*this)(node.value);  // bools and their bytes
    return lane_by_lane(node.type, [&](int lane) { return cast(node.type.element(), extract_lane(node.value, lane)); });
  }
  Code value = (*this)(node.value);
  if (node.type == from) return value;
  if (auto special = dialect_.convert(node.type, from, value)) return *special;
  if (promotes_to(node.type, from)) return value;
  if (node.type.is_bool()) return infix(value, "!=", number("0"));
  return dialect_.cast(node.type, value);
}

Code ExpressionWriter::write(const Reinterpret& node) {
  const DataType from = node.value.type();
  Code value = (*this)(node.value);
  if (from.is_scalar() && node.type.is_scalar()) return dialect_.reinterpret(node.type, from, value);
  ensure(dialect_.type_name(from) == dialect_.type_name(node.type), "a vector is reinterpreted only as its words");
  return value;
}

Code ExpressionWriter::write(const Binary& node) {
  using enum BinaryOp;
  const DataType type = node.a.type();
  if (auto whole = dialect_.in_one_step(node, [&](const Expr& part) { return (*this)(part); })) return *whole;
  ensure(type.is_scalar(), "arithmetic on vectors has been split into lanes");
  Code a = (*this)(node.a);
  // A shift's count needs no suffix, since its type has no say in the result.
  Code b = is_shift(node.op) && as_int(node.b) ? number(std::to_string(*as_int(node.b))) : (*this)(node.b);
  if (may_divide_by_zero(node)) b = nonzero(dialect_, type, b);
  if (auto special = dialect_.operate(node.op, type, a, b)) return *special;
  if (node.op == min || node.op == max) {
    // Both operands are cast, since C may have promoted only one of them.
    const DataType whole = is_promoted(type) ? kInt32 : type;
    if (whole != type) return call_to(to_string(node.op), {dialect_.cast(whole, a), dialect_.cast(whole, b)});
    if (!type.is_float()) return call_to(to_string(node.op), {a, b});
    return call_to(define_extreme(dialect_, node.op, type), {a, b});
  }
  if (node.op == mul && type == uint_type(16)) a = dialect_.cast(kUInt32, a);  // too big for an int
  const Code result = infix(a, symbol(node.op), b);
  const bool may_leave_range = node.op <= mul || node.op == shift_left || (node.op == div && type.is_signed());
  return may_leave_range ? wrapped(type, result) : result;
}

Code ExpressionWriter::write(const Shuffle& node) {
  const Expr all = concatenate(node.vectors);
  const auto pick = [&](int lane) { return extract_lane(all, node.lanes[lane]); };
  if (node.lanes.size() > 1) return lane_by_lane(all.type().with_lanes(std::ssize(node.lanes)), pick);
  const bool is_opaque = all.type().is_vector() && !all.as<Shuffle>();
  return is_opaque ? dialect_.lane((*this)(all), node.lanes[0]) : (*this)(pick(0));
}

Code ExpressionWriter::write(const Call& node) {
  std::vector<Code> operands;
  for (const Expr& operand : node.operands) operands.push_back((*this)(operand));
  if (node.intrinsic == Intrinsic::bitwise_not) return wrapped(node.type, prefix("~", operands[0]));
  if (const std::string helper = helper_for(node, dialect_); !helper.empty()) return call_to(helper, operands);
  if (node.intrinsic != Intrinsic::call_extern && node.intrinsic != Intrinsic::call_pure_extern) {
    return dialect_.intrinsic(node, operands);
  }
  const std::string& function = node.operands[0].as<StringImm>()->value;
  if (!is_identifier(function)) throw ProgramError("{} is not the name of a C function", operands[0]);
  const Code result = call_to(function, {operands.begin() + 1, operands.end()});
  // The function may return another type than the program says.
  return node.type.is_void() ? result : dialect_.cast(node.type, result);
}

}  // namespace treadle::c
