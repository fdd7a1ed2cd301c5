#include "codegen/c/code.h"

#include "support/format.h"

namespace treadle::c {
namespace {

Binding binding_of(std::string_view op) {
  if (op == "*" || op == "/" || op == "%") return Binding::product;
  if (op == "+" || op == "-") return Binding::sum;
  if (op == "<<" || op == ">>") return Binding::shift;
  if (op == "&" || op == "|" || op == "^") return Binding::bitwise;
  return op == "&&" || op == "||" ? Binding::logic : Binding::comparison;
}

/// The loosest operand that reads well beside an operator with no brackets.
Binding loosest_operand(Binding outer) {
  switch (outer) {
    case Binding::logic: return Binding::comparison;
    case Binding::comparison: return Binding::sum;
    case Binding::sum: return Binding::product;
    default: return Binding::unary;
  }
}

std::string at_least(Binding needed, const Code& code) {
  return code.binding < needed ? "(" + code.text + ")" : code.text;
}

}  // namespace

Code infix(const Code& a, std::string_view op, const Code& b) {
  const Binding binding = binding_of(op);
  const Binding needed = loosest_operand(binding);
  const bool chains =
      a.binding == binding && (binding >= Binding::sum || (binding < Binding::comparison && a.op == op));
  return {fmt::format("{} {} {}", chains ? a.text : at_least(needed, a), op, at_least(needed, b)), binding, op};
}

Code prefix(std::string_view before, const Code& operand) {
  return {fmt::format("{}{}", before, at_least(Binding::unary, operand)), Binding::unary};
}

Code postfix(const Code& operand, std::string_view after) {
  return {fmt::format("{}{}", at_least(Binding::postfix, operand), after)};
}

Code cast_to(std::string_view type, const Code& operand) { return prefix(fmt::format("({})", type), operand); }

Code call_to(std::string_view function, const std::vector<Code>& operands) {
  return {fmt::format("{}({})", function, join(operands))};
}

Code choice(const Code& condition, const Code& then, const Code& otherwise) {
  return {fmt::format("{} ? {} : {}", at_least(Binding::logic, condition), at_least(Binding::logic, then), otherwise),
          Binding::choice};
}

std::string listed(const std::vector<Code>& items, size_t room) {
  std::string line = join(items);
  return line.size() <= room ? line : "\n    " + join(items, ",\n    ");
}

Code number(std::string digits) {
  const Binding binding = digits.starts_with('-') ? Binding::unary : Binding::postfix;
  return {std::move(digits), binding};
}

Code quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    if (letter == '\n') {
      literal += "\\n";
    } else if (letter == '"' || letter == '\\' || (letter == '?' && literal.ends_with('?'))) {  // no trigraphs
      literal += {'\\', letter};
    } else if (letter >= ' ' && letter <= '~') {
      literal += letter;
    } else {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
    }
  }
  return {literal + '"'};
}

}  // namespace treadle::c
