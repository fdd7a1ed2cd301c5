// The automatic schedule, applied ahead of `compile` under the names that dlight gives its rules.

#pragma once

#include <optional>

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

/// What a function must have for the rule of that name to take it.
enum class NamedRule : uint8_t {
  matmul,             ///< a contraction with rows and columns
  low_batch_gemv,     ///< the same, with few rows or a symbolic number of them
  gemv,               ///< a contraction with only rows, or only columns
  reduction,          ///< just one reduction, which is no matrix product
  general_reduction,  ///< any number of those
  rms_norm,           ///< just one reduction, of squares, and a map over its input in the same kernel
};

/// The function as kernels, or nothing if it is not the rule's. Its tensors must then start at multiples of 16 bytes.
std::optional<Function> apply_named_rule(NamedRule rule, const Function& function, const Target& target);

}  // namespace treadle
