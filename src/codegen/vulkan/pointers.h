#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle::vulkan {

/// The kernel as a language with no pointers can say it:
/// - an access has the type of its buffer's elements, which may be vectors, and an int32 index;
/// - shared and local storage has one buffer. Global storage may have further views, with no offsets;
/// - after each buffer among the parameters comes an int32: where the tensor starts in it, in the tensor's elements;
/// - no buffer but a local one holds bools or narrow floats.
Function remove_pointers(const Function& kernel, const Target& target);

}  // namespace treadle::vulkan
