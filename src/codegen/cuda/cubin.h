// What a cubin records about its kernels.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace treadle {

/// Of each thread.
struct ThreadResources {
  int64_t registers = 0;
  int64_t local_bytes = 0;  ///< of spills, and of arrays that are not in registers
};

/// By symbol. Empty if the image cannot be read.
std::map<std::string, ThreadResources> thread_resources(std::string_view cubin);

}  // namespace treadle
