#pragma once

#include <vector>

#include "target/target.h"

namespace treadle::cpu {

/// What the emitters need to know of a resolved target's instruction set.
struct Processor {
  explicit Processor(const Target& target);

  int vector_bytes;
  bool is_x86;
  bool has_fma;
  bool converts_float16;
  std::vector<std::string> features;  ///< those of runtime/cpu_features.h that LLVM may use
};

/// Whether a resolved target is another machine's, so that there is source for it but no code.
bool is_foreign(const Target& target);

}  // namespace treadle::cpu
