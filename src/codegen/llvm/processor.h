#pragma once

#include "target/target.h"

namespace treadle::cpu {

/// What the emitters need to know of a resolved target's instruction set.
struct Processor {
  explicit Processor(const Target& target);

  int vector_bytes;
  bool is_x86;
  bool has_fma;
  bool converts_float16;
};

}  // namespace treadle::cpu
