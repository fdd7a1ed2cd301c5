#pragma once

#include "ir/function.h"
#include "runtime/plan.h"

namespace treadle {

/// How a function is called, and where the plan finds its variables.
struct Interface {
  runtime::Signature signature;
  VarMap<runtime::Slot> slots;
  /// The variables of a specialised function that the signature lacks, in terms of those that it has.
  VarMap<Expr> derived;
};

/// Throws ProgramError if some symbolic variable cannot be worked out from the arguments.
Interface interface_of(const Function& function);

/// Integer arithmetic over `slots` for the plan to do. A handle stands for its address. Nothing if the plan cannot.
std::optional<runtime::Formula> to_formula(const Expr& expr, const VarMap<runtime::Slot>& slots);

}  // namespace treadle
