#include "runtime/overlap.h"

#include <cstdlib>

#include "runtime/small_buffer.h"

namespace treadle::runtime {
namespace {

/// The addresses [begin, end).
struct Hull {
  int64_t begin;
  int64_t end;

  int64_t size() const { return saturating_sub(end, begin); }
};

/// Covers the tensor's bytes. With a period, it covers their addresses modulo that, so it leaves out the axes that move
/// by whole periods.
Hull hull_of(const TensorView& tensor, int64_t period = 0) {
  const auto first = reinterpret_cast<int64_t>(tensor.first());
  Hull hull{first, first + tensor.type.bytes()};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t stride = tensor.byte_stride(axis);
    if (period != 0 && stride % period == 0) continue;
    int64_t& edge = stride < 0 ? hull.begin : hull.end;
    edge = saturating_add(edge, saturating_mul(stride, tensor.shape[axis] - 1));
  }
  return hull;
}

/// Whether the two take different parts of each stretch of `period` bytes.
bool interleave(const TensorView& a, const TensorView& b, int64_t period) {
  const Hull in_a = hull_of(a, period);
  const Hull in_b = hull_of(b, period);
  int64_t distance = saturating_sub(in_b.begin, in_a.begin) % period;
  if (distance < 0) distance += period;
  return in_a.size() <= distance && in_b.size() <= period - distance;
}

}  // namespace

bool may_overlap(const TensorView& a, const TensorView& b) {
  const Hull of_a = hull_of(a);
  const Hull of_b = hull_of(b);
  if (of_a.end <= of_b.begin || of_b.end <= of_a.begin || a.is_empty() || b.is_empty()) return false;
  for (const TensorView* const tensor : {&a, &b}) {
    for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
      const int64_t period = std::abs(tensor->byte_stride(axis));
      if (period > 0 && interleave(a, b, period)) return false;
    }
  }
  return true;
}

bool may_overlap_itself(const TensorView& tensor) {
  struct Axis {
    int64_t step;
    int64_t extent;
  };
  SmallBuffer<Axis, 8> axes(tensor.shape.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const int64_t stride = tensor.byte_stride(axis);
    axes[axis] = {std::max(stride, saturating_sub(0, stride)), tensor.shape[axis]};
  }
  std::ranges::sort(axes.span(), {}, &Axis::step);
  int64_t span = tensor.type.bytes();
  for (const auto [step, extent] : axes.span()) {
    if (extent > 1 && step < span) return true;
    span = saturating_add(span, saturating_mul(step, extent - 1));
  }
  return false;
}

bool are_same_elements(const TensorView& a, const TensorView& b) {
  if (a.first() != b.first() || a.type.bytes() != b.type.bytes() || !std::ranges::equal(a.shape, b.shape)) return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != 1 && a.byte_stride(axis) != b.byte_stride(axis)) return false;
  }
  return true;
}

}  // namespace treadle::runtime
