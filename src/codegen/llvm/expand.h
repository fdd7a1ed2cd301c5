// Operations that the processor lacks, written out in ones that it has. Each works on vectors as on scalars.

#pragma once

#include "codegen/llvm/processor.h"
#include "ir/function.h"

namespace treadle::cpu {

/// Expands the casts of narrow floats that have no instruction, and the math functions that are worth inlining.
Function expand_operations(Function kernel, const Processor& processor);

}  // namespace treadle::cpu
