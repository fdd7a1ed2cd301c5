#pragma once

#include "codegen/c/dialect.h"
#include "support/function_ref.h"

namespace treadle::c {

/// The name of the function that the emitter defines for `call`, if the dialect lacks it. Otherwise empty.
std::string helper_for(const Call& call, const Dialect& dialect);

/// Writes the expressions of one kernel, and keeps the names of its variables and buffers.
class ExpressionWriter {
 public:
  ExpressionWriter(Dialect& dialect, Names names) : dialect_(dialect), names_(std::move(names)) {}

  const std::string& declare(const Var& var);
  /// The first buffer over some storage also names its `data`.
  const std::string& declare(const Buffer& buffer);

  Names& names() { return names_; }

  /// `expr` is a shallow tree: see name_values.h.
  Code operator()(const Expr& expr);
  /// The first element of an access.
  Code element(const Buffer& buffer, const std::vector<Expr>& indices);

 private:
  Code write(const Cast& node);
  Code write(const Reinterpret& node);
  Code write(const Binary& node);
  Code write(const Shuffle& node);
  Code write(const Call& node);
  Code lane_by_lane(DataType type, FunctionRef<Expr(int)> lane_at);
  Code wrapped(DataType type, const Code& value);

  Dialect& dialect_;
  Names names_;
  VarMap<std::string> variables_;
  BufferMap<std::string> buffers_;
};

}  // namespace treadle::c
