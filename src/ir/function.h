#pragma once

#include "ir/stmt.h"

namespace treadle {

/// A scalar, or a buffer. A buffer's `var` is its `data`.
struct Parameter {
  Var var;
  Buffer buffer;

  Parameter(Var scalar) : var(std::move(scalar)) {}
  Parameter(const Buffer& tensor) : var(tensor->data), buffer(tensor) {}
  const std::string& name() const { return buffer ? buffer->name : var.name(); }
};

/// Outputs are passed in. A variable in a parameter's shape, strides or offset that is not itself a parameter is
/// symbolic: each call binds it from the arguments.
struct Function {
  std::string name = "main";
  std::vector<Parameter> parameters;
  Stmt body;
  bool is_scheduled = false;  ///< compile as written, even if it looks plain
  Attributes attributes;      ///< keys are without their "tir." or "tirx." prefix
  Site site;
  /// A schedule primitive made this function, so it too is compiled as written. Unlike `is_scheduled` this is history,
  /// not text: it is neither printed nor compared, and a rule that the user applies may still finish the function.
  bool is_hand_scheduled = false;
};

/// Functions by name.
struct Module {
  std::map<std::string, Function> functions;
  Attributes attributes;
};

/// Script text that parses back to an equal function or module.
std::string to_string(const Function& function);
std::string to_string(const Module& module);

}  // namespace treadle
