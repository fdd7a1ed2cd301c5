// The extensions of the instruction set that generated code may use, under LLVM's names.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace treadle::runtime {

/// All that `has_cpu_feature` can test for.
std::vector<std::string> known_cpu_features();

/// Whether this processor has it, and the system keeps its registers.
bool has_cpu_feature(std::string_view name);

}  // namespace treadle::runtime
