// Whether two tensors share memory.

#pragma once

#include "runtime/argument.h"

namespace treadle::runtime {

/// False only if no byte is in both. It sees through interleaved views like `x[::2]` and `x[1::2]`, or two blocks of
/// columns of one matrix.
bool may_overlap(const TensorView& a, const TensorView& b);

/// False only if no two indices name the same byte. Slicing and transposing a compact tensor never make it true.
bool may_overlap_itself(const TensorView& tensor);

/// Whether each index names the same bytes in both.
bool are_same_elements(const TensorView& a, const TensorView& b);

}  // namespace treadle::runtime
