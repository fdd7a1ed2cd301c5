#pragma once

#include <string>

namespace treadle::cpu {

/// The address of a function that generated code may call: the runtime's, SLEEF's, or any other that this process
/// has loaded globally. Null if there is none.
void* find_function(const std::string& name);

}  // namespace treadle::cpu
