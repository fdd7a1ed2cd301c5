#pragma once

#include <span>

#include "runtime/argument.h"
#include "runtime/plan.h"

namespace treadle::runtime {

/// Throws ArgumentError unless the function has `count` parameters.
void check_argument_count(const Signature& signature, size_t count);

/// Checks a call against the whole signature, fills the signature's slots, and returns the device of the tensors.
/// Throws ArgumentError, naming the argument.
Device bind_arguments(const Signature& signature, Device::Kind device_kind, std::span<const Argument> arguments,
                      std::span<uint64_t> frame);

/// How messages name a parameter.
std::string describe_argument(const Signature& signature, size_t index);

/// A shape or strides as Python writes them, like "(4,)".
std::string tuple_text(std::span<const int64_t> numbers);

}  // namespace treadle::runtime
