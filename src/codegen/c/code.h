// Pieces of C text that know when they need brackets.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::c {

/// From the loosest to the tightest. A cast is `unary`; a name, a call or a subscript is `postfix`.
enum class Binding : uint8_t { choice, logic, bitwise, comparison, shift, sum, product, unary, postfix };

struct Code {
  std::string text;
  Binding binding = Binding::postfix;
  std::string_view op;  ///< the outermost infix operator, if there is one
};

inline std::string to_string(const Code& code) { return code.text; }

/// `a op b`, with the brackets that C needs and those that a reader does, as in `(a >> 4) & 15`.
Code infix(const Code& a, std::string_view op, const Code& b);
/// An operator or a cast before `operand`.
Code prefix(std::string_view before, const Code& operand);
Code postfix(const Code& operand, std::string_view after);
Code cast_to(std::string_view type, const Code& operand);
Code call_to(std::string_view function, const std::vector<Code>& operands);
Code choice(const Code& condition, const Code& then, const Code& otherwise);

/// Items with commas between them: on one line if that takes at most `room`, or else each on a new, indented one.
std::string listed(const std::vector<Code>& items, size_t room);

/// A number, which may start with a minus sign.
Code number(std::string digits);
/// A string literal of exactly these bytes.
Code quoted(std::string_view text);

}  // namespace treadle::c
