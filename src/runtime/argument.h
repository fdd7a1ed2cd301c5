// What a caller passes to a compiled function.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "runtime/device.h"
#include "runtime/formula.h"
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

  std::byte* first() const { return static_cast<std::byte*>(data) + byte_offset; }
  bool is_empty() const { return std::ranges::find(shape, 0) != shape.end(); }

  int64_t byte_stride(size_t axis) const {
    if (strides) return has_strides_in_bytes ? strides[axis] : saturating_mul(strides[axis], type.bytes());
    int64_t bytes = type.bytes();
    for (const int64_t extent : shape.subspan(axis + 1)) bytes = saturating_mul(bytes, extent);
    return bytes;
  }

  /// Whether the elements lie in row-major order with no gaps.
  bool is_compact() const {
    if (!strides) return true;
    int64_t expected = has_strides_in_bytes ? type.bytes() : 1;
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] != 1 && strides[axis] != expected) return is_empty();
      expected = saturating_mul(expected, shape[axis]);
    }
    return true;
  }
};

/// A bool is the integer 0 or 1. Only an integer too large for `int64_t` need be a `uint64_t`.
using Argument = std::variant<int64_t, uint64_t, double, TensorView>;

}  // namespace treadle::runtime
