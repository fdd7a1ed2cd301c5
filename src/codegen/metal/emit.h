#pragma once

#include "ir/function.h"
#include "runtime/launch_description.h"
#include "target/target.h"

namespace treadle {

struct MetalSource {
  std::string text;
  std::vector<runtime::KernelInterface> kernels;
};

/// Metal Shading Language, for kernels as lower/lower.h describes them, with their lanes packed.
MetalSource emit_metal(const std::vector<Function>& kernels, const Target& target);

}  // namespace treadle
