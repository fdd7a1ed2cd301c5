#include "runtime/tensor.h"

#include "runtime/backend.h"
#include "runtime/bind_arguments.h"
#include "runtime/launch_limits.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

int64_t bytes_of(const TensorView& view) {
  int64_t bytes = view.type.bytes();
  for (const int64_t extent : view.shape) bytes = saturating_mul(bytes, extent);
  return bytes;
}

void require_compact(const TensorView& view) {
  if (view.is_compact()) return;
  throw ArgumentError("a treadle tensor is compact, but this tensor of shape {} is a strided view",
                      tuple_text(view.shape))
      .help("make it compact first; a compiled function whose buffer has `strides` takes the view itself");
}

}  // namespace

Tensor::Tensor(std::vector<int64_t> shape, DataType type, Device device)
    : axes_(std::move(shape)), type_(type), device_(device) {
  if (!type.is_number()) throw ArgumentError("a tensor holds numbers, so its type cannot be {}", type);
  if (std::ranges::any_of(axes_, [](int64_t extent) { return extent < 0; })) {
    throw ArgumentError("a tensor's shape cannot be {}, as no extent may be negative", tuple_text(axes_));
  }
  if (type.is_vector()) axes_.push_back(type.lanes);

  const Backend& backend = backend_of(device);
  const int64_t bytes = std::max<int64_t>(bytes_of(view()), 1);
  if (bytes <= kMaxAllocationBytes) data_ = backend.allocate(device.id, bytes);
  if (!data_) {
    throw DeviceError("{} is out of memory: there is no room for a {} tensor of shape {}{}", device, type,
                      tuple_text(this->shape()), buffer_limit_text(device, bytes));
  }
  owner_ = std::shared_ptr<void>(data_, [&backend, device](void* memory) { backend.release(device.id, memory); });
}

Tensor::Tensor(const TensorView& view, int lanes, std::shared_ptr<const void> owner)
    : axes_(view.shape.begin(), view.shape.end()),
      type_(view.type.with_lanes(lanes)),
      device_(view.device),
      data_(view.first()),
      is_read_only_(view.is_read_only),
      owner_(std::move(owner)) {
  require_compact(view);
}

void copy_elements(const TensorView& to, const TensorView& from) {
  if (to.type != from.type || !std::ranges::equal(to.shape, from.shape)) {
    throw ArgumentError("cannot copy a {} tensor of shape {} into a {} tensor of shape {}", from.type,
                        tuple_text(from.shape), to.type, tuple_text(to.shape));
  }
  if (to.is_read_only) throw ArgumentError("cannot copy into a read-only tensor");
  require_compact(to);
  require_compact(from);
  if (to.is_empty()) return;
  if (from.device != to.device) backend_of(from.device).synchronize(from.device.id);
  const bool are_gpus = to.device.kind != Device::Kind::cpu && from.device.kind != Device::Kind::cpu;
  const bool are_cudas = to.device.kind == Device::Kind::cuda && from.device.kind == Device::Kind::cuda;
  if (are_gpus && to.device != from.device && !are_cudas) {  // no other driver copies between two devices
    const Tensor stopover({from.shape.begin(), from.shape.end()}, from.type, {});
    copy_elements(stopover.view(), from);
    return copy_elements(to, stopover.view());
  }
  const Device copier = to.device.kind == Device::Kind::cpu ? from.device : to.device;
  backend_of(copier).copy(copier.id, to.first(), from.first(), bytes_of(to));
}

}  // namespace treadle::runtime
