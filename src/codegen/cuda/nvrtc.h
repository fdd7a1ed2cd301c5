// NVIDIA's run-time compiler, which is loaded on first use.

#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace treadle {

enum class ImageKind : uint8_t { cubin, ptx };

/// Throws DeviceError if NVRTC is missing, or rejects the source or the options.
std::string compile_with_nvrtc(const std::string& source, const std::string& arch, ImageKind kind,
                               const std::vector<std::string>& more_options);

/// Machine code for `target.arch`.
inline std::string compile_cubin(const std::string& source, const Target& target) {
  return compile_with_nvrtc(source, target.arch, ImageKind::cubin, {});
}

bool has_nvrtc();
/// Like "13.0". Empty if there is no NVRTC.
std::string nvrtc_version();
/// Some address in its library. Null if there is no NVRTC.
const void* nvrtc_address();

/// Looks for NVRTC in `folder` before the usual places. It has no effect once NVRTC is loaded.
void add_nvrtc_folder(std::string folder);

}  // namespace treadle
