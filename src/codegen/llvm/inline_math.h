#pragma once

#include <optional>

#include "codegen/llvm/processor.h"
#include "ir/expr.h"

namespace treadle::cpu {

/// The call as plain arithmetic, or nothing if it is left to an instruction or to SLEEF.
std::optional<Expr> inline_math(const Call& node, const Processor& processor);

}  // namespace treadle::cpu
