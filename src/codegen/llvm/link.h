#pragma once

#include <map>
#include <string_view>

#include "runtime/cpu_code.h"

namespace treadle::cpu {

struct LinkedObject {
  runtime::CpuCode code;                   ///< with no features and no entries
  std::map<std::string, int64_t> offsets;  ///< of the symbols that the object defines
};

/// `object` is one of our own: an ELF file of position-independent code and constants, for x86-64 or AArch64.
LinkedObject link(std::string_view object);

}  // namespace treadle::cpu
