// Between a GPU's kernels the host can do only integer arithmetic, on sizes and integer parameters.

#pragma once

#include "ir/function.h"

namespace treadle {

/// What the host can evaluate in one function.
class Host {
 public:
  explicit Host(const Function& function);

  bool can_evaluate(const Expr& expr) const;
  /// Whether the host can run `stmt` itself, apart from the statements inside it.
  bool can_enter(const Stmt& stmt) const;

 private:
  bool is_plain(const Expr& node) const;

  VarSet unknown_;  // the lets that each kernel has to work out for itself
};

}  // namespace treadle
