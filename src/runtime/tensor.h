#pragma once

#include <memory>
#include <vector>

#include "runtime/argument.h"

namespace treadle::runtime {

/// A compact tensor on a device. Copies of it share its memory.
class Tensor {
 public:
  /// Its elements are left unwritten. Throws DeviceError if there is no room.
  Tensor(std::vector<int64_t> shape, DataType type, Device device);

  /// Uses memory that `owner` keeps alive. With `lanes` above 1, the view's last axis holds them.
  /// Throws ArgumentError unless the view is compact.
  Tensor(const TensorView& view, int lanes, std::shared_ptr<const void> owner);

  DataType type() const { return type_; }
  Device device() const { return device_; }
  std::span<const int64_t> shape() const { return {axes_.data(), axes_.size() - (type_.is_vector() ? 1 : 0)}; }

  TensorView view() const {
    return {.data = data_, .device = device_, .type = type_.element(), .is_read_only = is_read_only_, .shape = axes_};
  }

 private:
  std::vector<int64_t> axes_;  ///< the shape, then the lanes of a vector type
  DataType type_;
  Device device_;
  void* data_ = nullptr;
  bool is_read_only_ = false;
  std::shared_ptr<const void> owner_;
};

/// Copies between compact tensors on any devices, after the work queued on them, and returns when it is done.
/// Throws ArgumentError if their shapes or types differ.
void copy_elements(const TensorView& to, const TensorView& from);

}  // namespace treadle::runtime
