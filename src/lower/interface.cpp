#include "lower/interface.h"

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

using runtime::Binding;
using runtime::Formula;
using Op = Formula::Op;

/// A formula is a tree, so a DAG may be too large for one.
constexpr size_t kMostTokens = 100'000;

Op operator_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::add: return Op::add;
    case BinaryOp::sub: return Op::sub;
    case BinaryOp::mul: return Op::mul;
    case BinaryOp::div: return Op::div;
    case BinaryOp::mod: return Op::mod;
    case BinaryOp::floor_div: return Op::floor_div;
    case BinaryOp::floor_mod: return Op::floor_mod;
    case BinaryOp::min: return Op::min;
    case BinaryOp::max: return Op::max;
    case BinaryOp::bit_and:
    case BinaryOp::logical_and: return Op::bit_and;
    case BinaryOp::bit_or:
    case BinaryOp::logical_or: return Op::bit_or;
    case BinaryOp::bit_xor: return Op::bit_xor;
    case BinaryOp::shift_left: return Op::shift_left;
    case BinaryOp::shift_right: return Op::shift_right;
    case BinaryOp::eq: return Op::eq;
    case BinaryOp::ne: return Op::ne;
    case BinaryOp::lt:
    case BinaryOp::gt: return Op::lt;
    default: return Op::le;
  }
}

class FormulaWriter {
 public:
  explicit FormulaWriter(const VarMap<runtime::Slot>& slots) : slots_(slots) {}

  std::vector<Formula::Token> tokens;

  bool write(const Expr& expr) {
    const DataType type = expr.type();
    if (type.is_float() || type.is_vector() || tokens.size() > kMostTokens) return false;
    return with_stack_room([&] {
      return match(
          expr, [&](const IntImm& node) { return put(Op::constant, node.value); },
          [&](const Variable&) {
            const auto slot = slots_.find(Var::from(expr));
            return slot != slots_.end() && put(Op::slot, slot->second);
          },
          [&](const Reinterpret& node) { return write(node.value) && wrap(type); },
          [&](const Cast& node) {
            return write(node.value) && (type.is_bool() ? put(Op::constant, 0) && put(Op::ne) : wrap(type));
          },
          [&](const Not& node) { return write(node.value) && put(Op::constant, 0) && put(Op::eq); },
          [&](const Select& node) {
            return write(node.condition) && write(node.then) && write(node.otherwise) && put(Op::select);
          },
          [&](const Binary& node) {
            if (node.a.type() == kUInt64) return false;  // the plan's arithmetic is signed
            const bool swaps = node.op == BinaryOp::gt || node.op == BinaryOp::ge;
            return write(swaps ? node.b : node.a) && write(swaps ? node.a : node.b) && put(operator_of(node.op)) &&
                   wrap(type);
          },
          [](const auto&) { return false; });
    });
  }

 private:
  bool put(Op op, int64_t operand = 0) {
    tokens.push_back({op, operand});
    return true;
  }
  bool wrap(DataType type) {
    return !type.is_integer() || type.bits == 64 || put(Op::wrap, type.is_signed() ? -type.bits : type.bits);
  }

  const VarMap<runtime::Slot>& slots_;
};

/// One number of one tensor, and what the function says that it is.
struct Equation {
  int parameter;
  Binding::Source source;
  int axis;
  Expr value;
};

/// Extents come first, since the stride of an axis of one element says nothing.
std::vector<Equation> equations_of(const Function& function) {
  std::vector<Equation> equations;
  for (int position = 0; position < std::ssize(function.parameters); ++position) {
    const Buffer& buffer = function.parameters[position].buffer;
    if (!buffer) continue;
    for (int axis = 0; axis < std::ssize(buffer->shape); ++axis) {
      equations.push_back({position, Binding::Source::extent, axis, buffer->shape[axis]});
      if (!buffer->strides.empty())
        equations.push_back({position, Binding::Source::stride, axis, buffer->strides[axis]});
    }
    if (buffer->offset) equations.push_back({position, Binding::Source::offset, 0, buffer->offset});
  }
  // A bare variable is never divided by a scale that may be zero.
  std::ranges::stable_sort(
      equations, {}, [](const Equation& equation) { return std::pair(equation.source, !Var::from(equation.value)); });
  return equations;
}

Formula layout_formula(const Expr& expr, const Interface& interface) {
  std::optional<Formula> formula = to_formula(expr, interface.slots);
  if (!formula)
    throw ProgramError(expr.site(), "`{}` cannot be part of a parameter's layout", expr)
        .help("use integer arithmetic on sizes");
  std::erase_if(formula->tokens, [](const Formula::Token& token) { return token.op == Op::wrap; });  // indices never do
  return *formula;
}

/// Binds the one unknown of the first equation that is linear in it. False if there is none.
bool solve_one(const std::vector<Equation>& equations, Interface& interface, Analyzer& analyzer) {
  for (const Equation& equation : equations) {
    VarSet unknowns = variables_in(equation.value);
    std::erase_if(unknowns, [&](const Var& var) { return interface.slots.contains(var); });
    if (unknowns.size() != 1) continue;
    const Var var = *unknowns.begin();
    const std::optional<Linear> linear = analyzer.linear_in(equation.value, var);
    if (!linear || is_constant(linear->stride, 0)) continue;
    const runtime::Slot slot = interface.signature.slots();
    interface.signature.bindings.push_back({var.name(), var.type(), slot, equation.parameter, equation.source,
                                            equation.axis, layout_formula(linear->stride, interface),
                                            layout_formula(linear->base, interface)});
    interface.slots[var] = slot;
    return true;
  }
  return false;
}

runtime::ParameterSpec spec_of(const Parameter& parameter, const Interface& interface, const VarSet& written) {
  const Buffer& buffer = parameter.buffer;
  if (!buffer) {
    if (!parameter.var.type().is_number() || parameter.var.type().is_vector()) {
      throw ProgramError(parameter.var.site(), "parameter `{}` is a {}, which a call cannot pass", parameter.var,
                         parameter.var.type())
          .help("make it a scalar, or a buffer with `T.Buffer` or `T.match_buffer`");
    }
    return {.name = parameter.name(), .type = parameter.var.type()};
  }
  if (buffer->scope != Scope::global) {
    throw ProgramError(buffer.site(), "parameter `{}` is in scope \"{}\", but a call passes global memory", buffer,
                       buffer->scope);
  }
  runtime::ParameterSpec spec{.name = buffer->name,
                              .type = buffer->type,
                              .is_tensor = true,
                              .is_written = written.contains(buffer->data),
                              .alignment = std::max(buffer->alignment, buffer->type.element().bytes())};
  for (const Expr& extent : buffer->shape) spec.shape.push_back(layout_formula(extent, interface));
  for (const Expr& stride : buffer->strides) spec.strides.push_back(layout_formula(stride, interface));
  if (buffer->offset) spec.offset = layout_formula(buffer->offset, interface);
  return spec;
}

}  // namespace

std::optional<Formula> to_formula(const Expr& expr, const VarMap<runtime::Slot>& slots) {
  FormulaWriter writer(slots);
  if (!writer.write(expr)) return std::nullopt;
  return Formula{std::move(writer.tokens), to_string(expr)};
}

Interface interface_of(const Function& function) {
  Interface interface{.signature = {.name = function.name}};
  interface.signature.parameters.resize(function.parameters.size());
  for (int position = 0; position < std::ssize(function.parameters); ++position) {
    interface.slots[function.parameters[position].var] = position;
  }

  Analyzer analyzer(function, Arithmetic::indices);
  const std::vector<Equation> equations = equations_of(function);
  while (solve_one(equations, interface, analyzer)) {
  }
  for (const Var& var : layout_variables(function)) {
    if (interface.slots.contains(var)) continue;
    throw ProgramError(var.site(), "the value of `{}` cannot be worked out from the arguments of `{}`", var,
                       function.name)
        .help("use it in an extent like `{0}` or `2 * {0} + 1`, or make it a parameter", var);
  }

  const VarSet written = storage_use(function.body).written;
  for (size_t position = 0; position < function.parameters.size(); ++position) {
    interface.signature.parameters[position] = spec_of(function.parameters[position], interface, written);
  }
  return interface;
}

}  // namespace treadle
