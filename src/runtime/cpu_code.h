#pragma once

#include "runtime/kernel.h"

namespace treadle::runtime {

/// Machine code and its constants, linked so that it runs at any address. It never writes to itself.
struct CpuCode {
  /// Eight bytes of the image, which are to hold the address of an outside function.
  struct Import {
    std::string name;
    int64_t offset = 0;
  };

  /// A `CpuEntry`, and the reasons that its results stand for.
  struct Entry {
    int64_t offset = 0;
    std::vector<std::string> failures;
  };

  int machine = 0;                    ///< as ELF numbers them
  std::vector<std::string> features;  ///< that the processor must have: see cpu_features.h
  std::string image;
  std::vector<Import> imports;
  std::vector<Entry> entries;
};

/// The code is unloaded with the last kernel. Throws DeviceError if this machine cannot run it.
Kernels make_cpu_kernels(const CpuCode& code);

}  // namespace treadle::runtime
