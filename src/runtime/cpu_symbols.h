#pragma once

#include <string>

namespace treadle::runtime {

/// The address of a function that generated code may call: the runtime's, SLEEF's, or any other that this process
/// has loaded globally. Null if there is none. Throws DeviceError if SLEEF is needed and missing.
void* find_function(const std::string& name);

}  // namespace treadle::runtime
