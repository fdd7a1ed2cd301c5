#pragma once

#include <optional>
#include <string>

namespace treadle {

/// Bytes that tell one build of the loaded program or library that holds `address` from any other. Nothing if there is
/// no telling.
std::optional<std::string> build_identity(const void* address);

}  // namespace treadle
