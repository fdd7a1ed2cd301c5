#pragma once

#include <string>
#include <vector>

#include "codegen/llvm/processor.h"
#include "ir/function.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace treadle::cpu {

struct EmittedKernel {
  llvm::Function* entry;              ///< a `runtime::CpuEntry`
  std::vector<std::string> failures;  ///< the reasons that its results stand for
};

/// Adds `kernel` to `module`, with one more function for each parallel loop.
EmittedKernel emit_kernel(const Function& kernel, const Processor& processor, llvm::Module& module);

}  // namespace treadle::cpu
