#pragma once

#include "runtime/function.h"

namespace treadle {

/// Builds every variant, and writes the library to `path` and its C header to `path` + ".h".
void export_library(const runtime::Module& module, const std::string& path);

}  // namespace treadle
