#pragma once

#include <ranges>

#include "ir/operators.h"
#include "ir/stmt.h"

namespace treadle::reduce {

/// Writes statements in order. What it declares is in scope for all that follow.
class Writer {
 public:
  void add(Stmt stmt) { lines_.push_back({std::move(stmt)}); }

  /// A constant or a variable needs no name, and is returned as it is.
  Expr let(std::string name, const Expr& value) {
    if (value.as<IntImm>() || value.as<FloatImm>() || value.as<Variable>()) return value;
    const Var var(std::move(name), value.type());
    bind(var, value);
    return var;
  }

  void bind(const Var& var, const Expr& value) { lines_.push_back({Let{var, value, no_op()}, true}); }

  Buffer allocate(std::string name, DataType type, std::vector<Expr> shape, Scope scope) {
    const Buffer buffer({.name = std::move(name), .type = type, .shape = std::move(shape), .scope = scope});
    lines_.push_back({Allocate{buffer, no_op()}, true});
    return buffer;
  }

  void declare(const Buffer& view) { lines_.push_back({View{view, no_op()}, true}); }

  Stmt finish() const {
    Stmt rest = no_op();
    for (const auto& [stmt, is_open] : std::views::reverse(lines_)) {
      if (!is_open) {
        rest = sequence({stmt, rest});
      } else if (const auto* let = stmt.as<Let>()) {
        rest = Let{let->var, let->value, rest};
      } else if (const auto* allocation = stmt.as<Allocate>()) {
        rest = Allocate{allocation->buffer, rest};
      } else {
        rest = View{stmt.as<View>()->buffer, rest};
      }
    }
    return rest;
  }

 private:
  struct Line {
    Stmt stmt;
    bool is_open = false;  ///< the lines after it are its body
  };

  std::vector<Line> lines_;
};

}  // namespace treadle::reduce
