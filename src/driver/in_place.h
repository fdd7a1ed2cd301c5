#pragma once

#include "ir/function.h"

namespace treadle {

/// The pairs of an input and an output (by position, lower first) that a call may give the very same elements. The
/// result is then what it would be with a copy of the input: each element is read before it is overwritten.
std::vector<std::pair<int, int>> in_place_pairs(const Function& function);

}  // namespace treadle
