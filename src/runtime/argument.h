// What a caller passes to a compiled function.

#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "runtime/device.h"
#include "support/data_type.h"

namespace treadle::runtime {

/// Someone else's tensor. Its first element is at `data + byte_offset`.
struct TensorView {
  void* data = nullptr;
  uint64_t byte_offset = 0;
  Device device;
  DataType type;  ///< a scalar type: lanes are the last axis
  bool is_read_only = false;
  bool has_strides_in_bytes = false;  ///< as NumPy gives them; otherwise they are in elements
  std::span<const int64_t> shape;
  const int64_t* strides = nullptr;  ///< null: compact
};

/// A bool is the integer 0 or 1. Only an integer too large for `int64_t` need be a `uint64_t`.
using Argument = std::variant<int64_t, uint64_t, double, TensorView>;

}  // namespace treadle::runtime
