// Native code for the CPU. No LLVM header may be included here: each costs every user many seconds.

#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/function.h"
#include "target/target.h"

namespace treadle {

/// Fills in the processor, its features and the sizes that follow from them, from the host unless the user named them.
/// Throws ProgramError for a name that LLVM does not know, and DeviceError for code that this host cannot run.
Target resolve_cpu(Target target);

/// A program with no plan, whose source is the optimised LLVM IR. `kernels` are as lower/lower.h describes, and not
/// empty; `target` is resolved. Several threads may call this at once.
runtime::Program compile_for_cpu(const std::vector<Function>& kernels, const Target& target);

}  // namespace treadle
