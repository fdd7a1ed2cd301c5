// NVIDIA's run-time compiler, which is loaded on first use.

#pragma once

#include <string>

#include "target/target.h"

namespace treadle {

/// Machine code for `target.arch`. Throws DeviceError if NVRTC is missing or rejects the source.
std::string compile_cubin(const std::string& source, const Target& target);

bool has_nvrtc();

/// Looks for NVRTC in `folder` before the usual places. It has no effect once NVRTC is loaded.
void add_nvrtc_folder(std::string folder);

}  // namespace treadle
