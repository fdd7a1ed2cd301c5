// Native code for the CPU. No LLVM header may be included here: each costs every user many seconds.

#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/kernel.h"
#include "target/target.h"

namespace treadle {

/// Fills in the processor, its features and the sizes that follow from them, from the host unless the user named them.
/// Throws ProgramError for a name that LLVM does not know, and DeviceError for code that this host cannot run.
Target resolve_cpu(Target target);

struct CpuCode {
  runtime::Kernels kernels;  ///< the machine code is freed with the last of them
  std::string source;        ///< the optimised LLVM IR
};

/// `kernels` are as lower/lower.h describes, and `target` is resolved. Several threads may call this at once.
CpuCode compile_for_cpu(const std::vector<Function>& kernels, const Target& target);

}  // namespace treadle
