#pragma once

#include "runtime/kernel.h"

namespace treadle::runtime {

/// OpenCL C, and how to call its kernels.
struct OpenClSource {
  /// A buffer takes two parameters: a pointer, and the number of elements from there to its first.
  struct Argument {
    int bytes = 0;  ///< of a scalar, or of a buffer's element
    bool is_buffer = false;
  };

  struct Entry {
    std::string name;
    std::vector<Argument> arguments;
    int offset_bytes = 8;
    bool has_dynamic_shared = false;  ///< if so, a last parameter points to it
  };

  std::string text;
  std::vector<Entry> entries;
};

/// The source is built for each device at its first launch there, so this needs no driver.
Kernels make_opencl_kernels(const OpenClSource& source);

}  // namespace treadle::runtime
