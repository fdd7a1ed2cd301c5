#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

struct CudaSource {
  std::string text;
  std::vector<std::string> kernel_names;  ///< the symbol of each kernel, in order
};

/// CUDA C that needs no header, for kernels as lower/lower.h describes them, with their lanes packed.
CudaSource emit_cuda(const std::vector<Function>& kernels, const Target& target);

}  // namespace treadle
