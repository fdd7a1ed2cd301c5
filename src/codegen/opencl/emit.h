#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/opencl_kernel.h"
#include "target/target.h"

namespace treadle {

/// OpenCL C 1.2, for kernels as lower/lower.h describes them, with their lanes packed.
runtime::OpenClSource emit_opencl(const std::vector<Function>& kernels, const Target& target);

}  // namespace treadle
