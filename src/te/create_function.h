#pragma once

#include <variant>

#include "ir/function.h"
#include "te/tensor.h"

namespace treadle::te {

using Argument = std::variant<Tensor, Var>;

/// The block-level function that computes the tensors among `arguments` from the placeholders among them. Each
/// operation becomes one loop nest around one block; outputs that are not arguments are the root block's allocations.
Function create_function(const std::vector<Argument>& arguments);

}  // namespace treadle::te
