#include "rules/flat_buffers.h"

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {

Expr flat_index(const Buffer& buffer, const std::vector<Expr>& indices) {
  std::vector<Expr> strides = strides_of(buffer);
  if (buffer->strides.empty()) {
    // So that `n + 1` is worked out in 64 bits. A variable that is only a part of an extent may be negative.
    Analyzer layout(Function{.parameters = {buffer}}, Arithmetic::indices);
    for (Expr& stride : strides) stride = layout.simplify(stride);
  }
  Expr index = int64(0);
  for (size_t axis = 0; axis < indices.size(); ++axis) index = index + indices[axis] * strides[axis];
  return index;
}

Buffer BufferFlattener::view_of(const Buffer& buffer) {
  if (replacement(buffer) != buffer) return replacement(buffer);
  BufferInfo info = *buffer;
  info.shape = {span_of(buffer)};
  has_strides |= !info.strides.empty();
  info.strides.clear();
  replace(buffer, views.emplace_back(std::move(info)));
  return views.back();
}

Expr BufferFlattener::rewrite(const Expr& expr) {
  const auto* load = expr.as<Load>();
  if (!load) return rewrite_children(expr);
  return Load{view_of(load->buffer), {index_of(load->buffer, load->indices)}, (*this)(load->mask)};
}

}  // namespace treadle
