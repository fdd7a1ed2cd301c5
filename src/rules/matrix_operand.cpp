#include "rules/matrix_operand.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "ir/tensor_operand.h"
#include "ir/tile_calls.h"
#include "ir/tile_layouts.h"

namespace treadle {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kLineBytes = 128;
constexpr size_t kMostTensorAxes = 5;
/// With up to so many uses of an element, fetching or working it out for each tile beats a trip through memory.
constexpr int64_t kMostUsesOfLoad = 128;
constexpr int64_t kMostUsesOfExpression = 512;
constexpr int64_t kLikelySize = 4096;

Expr offset_of(const Load& load) { return element_offset(AddressOf{load.buffer, load.indices}); }

/// Takes the axis's term out of `rest`, and gives its stride.
Expr take_stride(Expr& rest, const Axis& axis, Analyzer& analyzer) {
  const std::optional<Linear> linear = analyzer.linear_in(rest, axis.var);
  if (!linear) return {};
  rest = linear->base;
  return analyzer.simplify(linear->stride);
}

/// The same for axes that step as one.
Expr take_stride(Expr& rest, const Dimension& dimension, Analyzer& analyzer) {
  Expr finest;
  Expr expected;
  for (const Axis& axis : std::views::reverse(dimension.axes)) {
    const Expr stride = take_stride(rest, axis, analyzer);
    if (!stride || (expected && !analyzer.can_prove_equal(stride, expected))) return {};
    if (!finest) finest = stride;
    expected = stride * axis.extent;
  }
  return finest;
}

/// The load that `value` is wherever it is not zero.
const Load* copied_load(const Expr& value) {
  const auto* choice = value.as<Select>();
  if (!choice) return value.as<Load>();
  const Expr zero = constant(value.type(), 0);
  return identical(choice->otherwise, zero) ? copied_load(choice->then)
         : identical(choice->then, zero)    ? copied_load(choice->otherwise)
                                            : nullptr;
}

bool moves_whole_vectors(const Expr& value, const Dimension& along, Analyzer& analyzer) {
  const Load* const load = copied_load(value);
  if (!load || load->buffer->alignment < kVectorBytes || along.axes.empty()) return false;
  const Axis& fastest = along.axes.back();
  const int lanes = kVectorBytes / value.type().bytes();
  Expr start = offset_of(*load);
  bool is_uniform = true;
  walk(value, [&](const Select& choice) { is_uniform &= !uses(choice.condition, fastest.var); });
  return is_uniform && is_constant(take_stride(start, fastest, analyzer), 1) &&
         analyzer.known_factor(start) % lanes == 0 && analyzer.known_factor(fastest.extent) % lanes == 0;
}

/// Whether the largest buffer that `value` reads is contiguous along one of these axes.
bool is_stored_along(const Expr& value, const Dimension& dimension, Analyzer& analyzer) {
  int64_t largest = 0;
  bool is_along = false;
  walk(value, [&](const Load& load) {
    const int64_t size = as_int(element_count(load.buffer->shape)).value_or(INT32_MAX);
    if (size <= largest) return;
    largest = size;
    const Expr offset = analyzer.simplify(offset_of(load));
    is_along = std::ranges::any_of(dimension.axes,
                                   [&](const Axis& axis) { return pace_of(offset, axis, analyzer).is_contiguous(); });
  });
  return is_along;
}

}  // namespace

int64_t likely_size(const Expr& size) { return as_int(size).value_or(kLikelySize); }

double likely_tiles(const Expr& size, int64_t side) {
  return std::ceil(static_cast<double>(likely_size(size)) / static_cast<double>(side));
}

std::optional<DenseMatrices> DenseMatrices::of(const Load& access, const Dimension& batch, const Dimension& outer,
                                               const Dimension& inner, Analyzer& analyzer) {
  Expr rest = offset_of(access);
  if (access.mask || access.buffer->alignment < kVectorBytes || rest.effect() != Effect::none ||
      !is_constant(take_stride(rest, inner, analyzer), 1)) {
    return std::nullopt;
  }
  DenseMatrices matrices;
  BufferInfo info{
      .name = access.buffer->name, .type = access.buffer->type, .data = access.buffer->data, .alignment = kVectorBytes};
  for (const Axis& axis : batch.axes) {
    const Expr stride = take_stride(rest, axis, analyzer);
    if (is_constant(stride, 0)) continue;
    matrices.batch.push_back(axis.var);
    info.shape.push_back(axis.extent);
    info.strides.push_back(stride);
  }
  info.shape.insert(info.shape.end(), {outer.size, inner.size});
  info.strides.push_back(take_stride(rest, outer, analyzer));

  VarSet axes;
  for (const Dimension* dimension : {&batch, &outer, &inner}) {
    for (const Axis& axis : dimension->axes) axes.insert(axis.var);
  }
  const auto is_aligned = [&](const Expr& elements) {
    return elements && !uses_any(elements, axes) &&
           analyzer.known_factor(elements) % (kVectorBytes / info.type.bytes()) == 0;
  };
  const auto steps_forward = [&](const Expr& stride) {
    return is_aligned(stride) && analyzer.can_prove(ge(stride, as_int(stride) ? inner.size : int64(0)));
  };
  if (info.shape.size() > kMostTensorAxes || !is_aligned(rest) || !std::ranges::all_of(info.strides, steps_forward)) {
    return std::nullopt;
  }
  info.strides.push_back(int64(1));
  info.offset = analyzer.simplify(rest);
  matrices.view = Buffer(std::move(info));
  return matrices;
}

bool DenseMatrices::splits_lines() const {
  const std::optional<int64_t> pitch = as_int(strides_of(view)[view.rank() - 2]);
  const int64_t bytes = pitch.value_or(0) * view->type.bytes();
  return bytes > kLineBytes && bytes % kLineBytes != 0;
}

std::vector<Expr> DenseMatrices::indices(const VarMap<Expr>& batch_point, const Expr& outer, const Expr& inner) const {
  std::vector<Expr> all;
  all.reserve(view.rank());
  for (const Var& axis : batch) all.push_back(batch_point.at(axis));
  all.insert(all.end(), {outer, inner});
  return all;
}

MatrixOperand::MatrixOperand(std::string name, Expr value, const Contraction& product, Dimension side, int64_t uses,
                             Analyzer& analyzer)
    : name_(std::move(name)),
      value_(std::move(value)),
      batch_(product.batch),
      side_(std::move(side)),
      depth_(product.depth) {
  // Tensor cores transpose only 16-bit elements.
  runs_along_depth_ = type().bits != 16 || !is_stored_along(value_, side_, analyzer);
  const Dimension& inner = runs_along_depth_ ? depth_ : side_;
  is_copy_ = moves_whole_vectors(value_, inner, analyzer);
  if (const auto* load = value_.as<Load>()) {
    dense_ = DenseMatrices::of(*load, batch_, runs_along_depth_ ? side_ : depth_, inner, analyzer);
  }
  if (!dense_ && !is_copy_ && uses > (value_.as<Load>() ? kMostUsesOfLoad : kMostUsesOfExpression))
    lay_out_densely(analyzer);
}

void MatrixOperand::lay_out_densely(Analyzer& analyzer) {
  const Expr length = (runs_along_depth_ ? depth_ : side_).size;
  // A long row starts a cache line, or else a tile's loads would ask for twice as many.
  const bool is_long = as_int(length).value_or(0) * type().bytes() >= int64_t{4} * kLineBytes;
  const int step = (is_long ? kLineBytes : kVectorBytes) / type().bytes();
  const Axis outer{Var("i", kInt64), (runs_along_depth_ ? side_ : depth_).size};
  const Axis inner{Var("j", kInt64), analyzer.simplify(tiles_of(length, step) * step)};
  Map map;
  VarMap<Expr> point;
  DenseMatrices matrices;
  for (const Axis& axis : batch_.axes) {
    if (!uses(value_, axis.var)) continue;
    map.axes.push_back({Var(axis.var.name(), kInt64), axis.extent});
    point[axis.var] = map.axes.back().var;
    matrices.batch.push_back(axis.var);
  }
  map.axes.insert(map.axes.end(), {outer, inner});
  if (map.axes.size() > kMostTensorAxes) return;

  BufferInfo info{.name = name_ + "_dense", .type = type(), .alignment = kVectorBytes};
  std::vector<Expr> indices;
  for (const Axis& axis : map.axes) {
    info.shape.push_back(axis.extent);
    indices.push_back(axis.var);
  }
  matrices.view = Buffer(std::move(info));
  map.stores = {{matrices.view, indices,
                 runs_along_depth_ ? element(point, outer.var, inner.var) : element(point, inner.var, outer.var)}};
  map.sites = {current_site()};
  staging_ = std::move(map);
  dense_ = std::move(matrices);
  is_copy_ = true;
}

std::string_view MatrixOperand::method() const {
  return staging_ ? "laid out by an earlier kernel" : dense_ || is_copy_ ? "copied" : "computed for each tile";
}

Expr MatrixOperand::element(VarMap<Expr> point, const Expr& index, const Expr& k) const {
  const Expr zero = constant(type(), 0);
  if (dense_) {
    const std::vector<Expr> indices =
        runs_along_depth_ ? dense_->indices(point, index, k) : dense_->indices(point, k, index);
    const auto is_inside = [&](size_t from_last) {
      return lt(indices[indices.size() - from_last], dense_->view->shape[indices.size() - from_last]);
    };
    return if_then_else(both(is_inside(2), is_inside(1)), Load{dense_->view, indices}, zero);
  }
  point.merge(side_.at(index));
  point.merge(depth_.at(k));
  return if_then_else(both(lt(index, side_.size), lt(k, depth_.size)), substitute(value_, point), zero);
}

Buffer MatrixOperand::ring(int64_t stages, int64_t side, int64_t depth) const {
  const std::vector shape{stages, runs_along_depth_ ? side : depth, runs_along_depth_ ? depth : side};
  return tile_buffer(name_ + "_tiles", type(), shape, mma_layout(shape, type()));
}

Stmt MatrixOperand::gather(const Buffer& ring, const Expr& stage, const VarMap<Expr>& batch_point, const Expr& first,
                           const Expr& k, ThreadGroup group) const {
  const Var i("i", kInt64);
  const Var j("j", kInt64);
  const Expr value =
      runs_along_depth_ ? element(batch_point, first + i, k + j) : element(batch_point, first + j, k + i);
  return spread_over({{i, *as_int(ring->shape[1])}, {j, *as_int(ring->shape[2])}}, group,
                     Store{ring, {stage, i, j}, value, {}, is_copy_ ? StoreMode::asynchronous : StoreMode::plain});
}

Stmt MatrixOperand::prepare(const Stmt& kernel, const RuleContext& context, Analyzer& analyzer) const {
  if (!dense_) return kernel;
  if (!staging_) return View{dense_->view, kernel};
  const FlatMap flat = flatten(*staging_, analyzer);
  return Allocate{dense_->view,
                  sequence({flat.declare_views(schedule_gpu_map(flat, context.untuned(), analyzer)), kernel})};
}

}  // namespace treadle
