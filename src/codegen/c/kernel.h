// The emitter that all C-like targets share.

#pragma once

#include "codegen/c/dialect.h"

namespace treadle::c {

struct KernelSources {
  std::string text;                ///< the kernels, which follow the dialect's `definitions`
  std::vector<std::string> names;  ///< the symbol of each kernel, in order
};

/// `kernels` are GPU kernels as lower/lower.h describes them, with their lanes packed.
KernelSources emit_kernels(std::vector<Function> kernels, Dialect& dialect);

}  // namespace treadle::c
