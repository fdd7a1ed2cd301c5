#pragma once

#include "ir/function.h"
#include "ir/print_names.h"

namespace treadle {

/// Writes expressions as script. Here names are taken as they come; a subclass may give them scopes.
class ExprPrinter {
 public:
  /// How tightly text binds, as in Python.
  enum class Precedence : uint8_t {
    disjunction,
    conjunction,
    negation,
    comparison,
    bit_or,
    bit_xor,
    bit_and,
    shift,
    sum,
    product,
    unary,
    atom,
  };

  struct Text {
    std::string text;
    Precedence precedence = Precedence::atom;
    int depth = 1;
  };

  virtual ~ExprPrinter() = default;
  std::string text_of(const Expr& expr) { return operand(expr).text; }
  std::string text_of(const std::vector<Expr>& exprs);

 protected:
  /// Called for the whole expression and for each operand. An override may stand something in for `spell(expr)`.
  virtual Text print(const Expr& expr) { return spell(expr); }
  virtual std::string name_of(const Var& var) { return var.name(); }
  virtual std::string name_of(const Buffer& buffer) { return buffer->name; }

  /// The text that parses back to this very node, with its operands as `print` gives them.
  Text spell(const Expr& expr);
  std::string element(const Buffer& buffer, const std::vector<Expr>& indices);

 private:
  Text operand(const Expr& expr);
  std::string operand(const Expr& expr, Precedence least);
  Text spell_binary(const Expr& expr, const Binary& node);
  Text spell_call(const Expr& expr, const Call& node);

  int deepest_operand_ = 0;
};

}  // namespace treadle
