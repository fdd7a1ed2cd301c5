// Operators and lower-case calls fold when they are parsed. A node that would not survive that, such as `x * 1`, is
// written with the constructor that leaves it alone: `T.Mul(x, 1)`.

#include "ir/print_expr.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/stack.h"

namespace treadle {
namespace {

using Precedence = ExprPrinter::Precedence;
using Text = ExprPrinter::Text;

struct BinarySpelling {
  std::string_view constructor;
  Precedence precedence;  // `atom` for one that is written as a call
};

BinarySpelling spelling_of(BinaryOp op) {
  using enum Precedence;
  static constexpr BinarySpelling kSpellings[] = {
      {"Add", sum},          {"Sub", sum},          {"Mul", product},     {"Div", product},      {"Mod", atom},
      {"FloorDiv", product}, {"FloorMod", product}, {"Min", atom},        {"Max", atom},         {"BitAnd", bit_and},
      {"BitOr", bit_or},     {"BitXor", bit_xor},   {"ShiftLeft", shift}, {"ShiftRight", shift}, {"EQ", comparison},
      {"NE", comparison},    {"LT", comparison},    {"LE", comparison},   {"GT", comparison},    {"GE", comparison},
      {"And", conjunction},  {"Or", disjunction}};
  static_assert(std::size(kSpellings) == static_cast<size_t>(BinaryOp::logical_or) + 1);
  return kSpellings[static_cast<int>(op)];
}

Precedence above(Precedence precedence) { return static_cast<Precedence>(static_cast<int>(precedence) + 1); }

bool survives_folding(const Expr& expr) { return refold(expr).same_as(expr); }

/// Whether Python would compute the operator itself or skip an effect, or the parser refuse its constant.
bool needs_constructor(const Binary& node) {
  if (node.op >= BinaryOp::logical_and && node.b.effect() == Effect::writes) return true;
  const auto* right = unbroadcast(node.b).as<IntImm>();
  if (!right) return false;
  return node.a.as<IntImm>() || (is_division(node.op) && right->value == 0) ||
         (is_shift(node.op) && (right->value < 0 || right->value >= right->type.bits));
}

Text bare(const IntImm& node) {
  if (node.type.is_bool()) return {node.value != 0 ? "True" : "False"};
  if (node.type.is_unsigned()) return {std::to_string(static_cast<uint64_t>(node.value))};
  return {std::to_string(node.value), node.value < 0 ? Precedence::unary : Precedence::atom};
}

/// Whether `expr` is a constant that an int32 literal is promoted to, beside another operand of its type.
bool is_promoted_literal(const Expr& expr) {
  const auto value = as_int(expr);
  return value && expr.type().bits >= 32 && wrap_to(kInt32, *value) == *value;
}

/// The fewest digits that round to the same value.
std::string float_text(const FloatImm& node) {
  if (std::isnan(node.value)) {
    const auto bits = std::bit_cast<uint64_t>(node.value);
    const bool has_payload = (bits << 1U) != std::bit_cast<uint64_t>(std::nan("")) << 1U;
    if (has_payload) return fmt::format("\"nan:{:016x}\"", bits);
  }
  if (!std::isfinite(node.value)) return fmt::format("\"{}\"", node.value);
  if (node.type != kFloat64 && node.value != std::trunc(node.value)) {
    for (int digits = 1; digits <= 9; ++digits) {
      const std::string text = fmt::format("{:.{}g}", node.value, digits);
      double value = 0;
      std::from_chars(text.data(), text.data() + text.size(), value);
      if (round_to(node.type, value) == node.value) return python_float(value);
    }
  }
  return python_float(node.value);
}

/// For messages: integers have no type, and a large expression is cut short.
class BriefPrinter : public ExprPrinter {
  Text print(const Expr& expr) override {
    if (const auto* number = expr.as<IntImm>()) return bare(*number);
    if (expr.as<Variable>()) return spell(expr);
    if (depth_ == kDeepest || nodes_++ >= kMostNodes) return {"..."};
    ++depth_;
    Text text = spell(expr);
    --depth_;
    return text;
  }

  static constexpr int kDeepest = 16;
  static constexpr int kMostNodes = 60;
  int depth_ = 0;
  int nodes_ = 0;
};

}  // namespace

Text ExprPrinter::operand(const Expr& expr) {
  const int deepest = std::exchange(deepest_operand_, 0);
  Text text = with_stack_room([&] { return print(expr); });
  deepest_operand_ = std::max(deepest, text.depth);
  return text;
}

std::string ExprPrinter::operand(const Expr& expr, Precedence least) {
  Text text = operand(expr);
  return text.precedence < least ? "(" + text.text + ")" : std::move(text.text);
}

std::string ExprPrinter::text_of(const std::vector<Expr>& exprs) {
  std::vector<std::string> parts;
  parts.reserve(exprs.size());
  for (const Expr& expr : exprs) parts.push_back(text_of(expr));
  return join(parts);
}

std::string ExprPrinter::element(const Buffer& buffer, const std::vector<Expr>& indices) {
  return fmt::format("{}[{}]", name_of(buffer), indices.empty() ? "()" : text_of(indices));
}

Text ExprPrinter::spell_binary(const Expr& expr, const Binary& node) {
  const auto [constructor, precedence] = spelling_of(node.op);
  if (needs_constructor(node) || !survives_folding(expr)) {
    return {fmt::format("T.{}({})", constructor, text_of({node.a, node.b}))};
  }
  const auto side = [&](const Expr& value, Precedence least) {
    return is_promoted_literal(value) ? bare(*value.as<IntImm>()).text : operand(value, least);
  };
  const bool truncates = node.op == BinaryOp::div && !expr.type().is_float();
  const bool is_call = truncates || precedence == Precedence::atom;
  // Few readers know how bit operators bind, so their operands always get brackets.
  const bool is_bitwise = precedence >= Precedence::bit_or && precedence <= Precedence::shift;
  const Precedence tighter = is_bitwise ? Precedence::unary : above(precedence);
  const Precedence on_right = is_call ? Precedence::disjunction : tighter;
  const std::string left = side(node.a, is_call || is_bitwise || is_comparison(node.op) ? on_right : precedence);
  const std::string right = side(node.b, on_right);
  if (is_call) return {fmt::format("T.{}({}, {})", truncates ? "truncdiv" : to_string(node.op), left, right)};
  return {fmt::format("{} {} {}", left, node.op, right), precedence};
}

Text ExprPrinter::spell_call(const Expr& expr, const Call& node) {
  const IntrinsicInfo& row = info(node.intrinsic);
  const std::string operands = text_of(node.operands);
  const bool is_extern = node.intrinsic == Intrinsic::call_extern || node.intrinsic == Intrinsic::call_pure_extern;
  if (is_extern) return {fmt::format("T.{}(\"{}\", {})", row.name, node.type, operands)};
  if (row.typing == Typing::listed) return {fmt::format("T.{}({})", row.name, operands)};
  const DataType usual = node.intrinsic == Intrinsic::call_packed     ? kInt32
                         : node.intrinsic == Intrinsic::call_function ? kVoid
                                                                      : kHandle;
  const bool is_usual = node.type == usual && node.intrinsic != Intrinsic::call_source;
  if (row.typing == Typing::declared ? is_usual : survives_folding(expr)) {
    return {fmt::format("T.{}({})", row.name, operands)};
  }
  return {fmt::format(R"(T.Call("{}", "{}", [{}]))", node.type, row.name, operands)};
}

Text ExprPrinter::spell(const Expr& expr) {
  const auto call = [](std::string_view name, const auto&... arguments) {
    return Text{fmt::format("T.{}({})", name, join(std::vector{fmt::format("{}", arguments)...}))};
  };
  const auto quoted = [](DataType type) { return fmt::format("\"{}\"", type); };
  Text text = match(
      expr,
      [&](const IntImm& node) {
        return node.type == kInt32 ? bare(node) : call(to_string(node.type), bare(node).text);
      },
      [&](const FloatImm& node) { return call(to_string(node.type), float_text(node)); },
      [&](const StringImm& node) { return Text{python_string(node.value)}; },
      [&](const Variable&) { return Text{name_of(Var::from(expr))}; },
      [&](const Cast& node) { return call("Cast", quoted(node.type), text_of(node.value)); },
      [&](const Reinterpret& node) {
        return call(survives_folding(expr) ? "reinterpret" : "Reinterpret", quoted(node.type), text_of(node.value));
      },
      [&](const Binary& node) { return spell_binary(expr, node); },
      [&](const Not& node) {
        if (!survives_folding(expr)) return call("Not", text_of(node.value));
        return Text{"not " + operand(node.value, Precedence::negation), Precedence::negation};
      },
      [&](const Select& node) {
        const std::string operands = text_of({node.condition, node.then, node.otherwise});
        if (!node.is_lazy) return call("Select", operands);
        return survives_folding(expr) ? call("if_then_else", operands) : call("Select", operands, "lazy=True");
      },
      [&](const Load& node) {
        if (!node.mask) return Text{element(node.buffer, node.indices)};
        const std::string indices = text_of(node.indices);
        return Text{fmt::format("{}.vload([{}], predicate={})", name_of(node.buffer), indices, text_of(node.mask))};
      },
      [&](const AddressOf& node) {
        return Text{fmt::format("{}.ptr_to([{}])", name_of(node.buffer), text_of(node.indices))};
      },
      [&](const Ramp& node) { return call("Ramp", text_of({node.base, node.stride}), node.lanes); },
      [&](const Broadcast& node) { return call("Broadcast", text_of(node.value), node.lanes); },
      [&](const Shuffle& node) {
        return Text{fmt::format("T.Shuffle([{}], [{}])", text_of(node.vectors), join(node.lanes))};
      },
      [&](const Call& node) { return spell_call(expr, node); });
  text.depth = deepest_operand_ + 1;
  return text;
}

std::string to_string(const Expr& expr) {
  constexpr size_t kLongest = 600;
  std::string text = expr ? BriefPrinter().text_of(expr) : "None";
  if (text.size() <= kLongest) return text;
  size_t end = kLongest;
  while ((static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80) --end;  // not within a character
  return text.substr(0, end) + "...";
}

}  // namespace treadle
