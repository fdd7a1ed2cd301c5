// A product of tiles by `wgmma`. B, and A unless it is in registers, are read from shared memory through descriptors,
// whose strides come from the tiles' layouts.

#include <algorithm>

#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "lower/capabilities.h"
#include "lower/tiles/product.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kWarpgroupSize = threads_in(ThreadGroup::warpgroup);
constexpr int64_t kMostColumns = 256;
/// The hardware reads "core matrices" of 8 rows, each one chunk or as wide as the swizzle.
constexpr int64_t kCoreRows = 8;
constexpr int kChunkBytes = 16;

Expr number(int64_t value) { return constant(kInt32, value); }

/// A or B in shared memory, as the pieces of `side` x 32 bytes that one instruction reads.
class Described {
 public:
  static std::optional<Described> of(const Matrix& matrix, int64_t side, Context& context) {
    const Buffer& buffer = matrix.buffer();
    if (!matrix.footprint || !is_shared(buffer->scope) || buffer->peer) return std::nullopt;
    const Swizzle& pattern = matrix.footprint->layout().swizzle;
    const std::optional<int> swizzle = swizzle_bytes(pattern, buffer->type);
    if (!swizzle) return std::nullopt;
    Described described(matrix, *swizzle);
    const int64_t alignment = std::max<int64_t>(pattern.period(), described.chunk_);
    if (buffer->offset && !context.is_multiple(buffer->offset, alignment)) return std::nullopt;
    described.is_transposed_ = stride_between(matrix.steps(1), 1, described.chunk_) != 1;
    if (!(described.is_transposed_ ? described.find_strides_across_k(side) : described.find_strides_along_k(side)) ||
        described.leading_ % described.chunk_ != 0 || described.stride_ % alignment != 0 ||
        (described.is_transposed_ && described.leading_ % alignment != 0)) {
      return std::nullopt;
    }
    return described;
  }

  bool is_transposed() const { return is_transposed_; }

  /// Of the piece at `(start + offset, k)`. Nothing if that is not in the first row of a core matrix.
  Expr descriptor(const Expr& start, int64_t offset, int64_t k, Context& context) {
    const Expr origin = matrix_->address(start, number(0));
    const Expr address = matrix_->address(start + offset, number(k));
    const std::optional<int64_t> distance = as_int(context.analyzer().simplify(context.resolved(address - origin)));
    const Expr room = swizzle_ == 0 ? boolean(true)
                                    : le(floor_mod(address, kCoreRows * width_), is_transposed_ ? 0 : width_ - depth_);
    if (!distance || !context.is_multiple(address, chunk_) || context.unless_known(room)) return {};
    if (!first_) {
      const int bytes = matrix_->type().bytes();
      first_ = Var(matrix_->buffer()->name + "_descriptor", kUInt64);
      value_ = matrix_descriptor(AddressOf{matrix_->view, {origin}}, leading_ * bytes, stride_ * bytes, swizzle_);
    }
    return first_ + *distance / chunk_;  // the address is the lowest field, and cannot carry out of it
  }

  Stmt bind(const Stmt& body) const { return Let{first_, value_, body}; }

 private:
  Described(const Matrix& matrix, int swizzle)
      : matrix_(&matrix),
        swizzle_(swizzle),
        chunk_(kChunkBytes / matrix.type().bytes()),
        depth_(Wgmma::kDepthBytes / matrix.type().bytes()),
        width_(std::max(swizzle, kChunkBytes) / matrix.type().bytes()) {}

  bool take(std::optional<int64_t> leading, std::optional<int64_t> stride) {
    leading_ = leading.value_or(0);
    stride_ = stride.value_or(0);
    return leading && stride;
  }

  bool find_strides_along_k(int64_t side) {
    const Steps across = matrix_->steps(0);
    const std::optional<int64_t> next_chunk = stride_between(matrix_->steps(1), chunk_, depth_);
    return stride_between(across, 1, kCoreRows) == width_ && (swizzle_ == 0 || next_chunk == chunk_) &&
           take(next_chunk, stride_between(across, kCoreRows, side));
  }

  bool find_strides_across_k(int64_t side) {
    const Steps across = matrix_->steps(0);
    const Steps along = matrix_->steps(1);
    const int64_t panel = std::min(width_, side);
    const std::optional<int64_t> next_panel = stride_between(across, panel, side);
    const std::optional<int64_t> next_rows = stride_between(along, kCoreRows, depth_);
    return matrix_->type().bits == 16 && stride_between(across, 1, panel) == 1 &&
           stride_between(along, 1, kCoreRows) == width_ &&
           (swizzle_ == 0 ? take(next_rows, next_panel) : take(next_panel, next_rows));
  }

  const Matrix* matrix_;
  int swizzle_;
  // In elements.
  int64_t chunk_;
  int64_t depth_;
  int64_t width_;  // of a core matrix
  int64_t leading_ = 0;
  int64_t stride_ = 0;

  bool is_transposed_ = false;
  Var first_;
  Expr value_;
};

/// The most columns of D that one instruction can give: their registers must be adjacent. 0 if there are none.
int64_t widest_result(const Matrix& d) {
  for (int64_t columns = std::min(d.extent(1), kMostColumns) / 8 * 8; columns > 0; columns -= 8) {
    const bool exists = d.type().is_float() || columns <= 24 || columns % 16 == 0;
    if (exists && (columns == 8 || stride_between(d.steps(1), 8, columns) == 4)) return columns;
  }
  return 0;
}

}  // namespace

Stmt multiply_by_warpgroups(const Product& product, Context& context) {
  const Matrix& d = product.d;
  const int64_t depth = Wgmma::kDepthBytes / product.a.type().bytes();
  if (!d.footprint || !has_intrinsic(context.target(), Intrinsic::wgmma) || product.a.extent(1) % depth != 0 ||
      !has_result_fragments(d, kWarpgroupSize, context) || context.size_of(ThreadGroup::block) % kWarpgroupSize != 0 ||
      between(d.steps(0), 16, Wgmma::kRows) != Steps{{16, 4, threads_in(ThreadGroup::warp), true}}) {
    return {};
  }
  const int64_t width = widest_result(d);
  const Holder holder(*d.footprint, context);
  const std::optional<Repeats> rows = Repeats::of(d, 0, Wgmma::kRows, kWarpgroupSize, holder);
  const std::optional<Repeats> columns = Repeats::of(d, 1, width, kWarpgroupSize, holder);
  std::optional<Described> a = Described::of(product.a, Wgmma::kRows, context);
  std::optional<Described> b = Described::of(product.b, width, context);
  if (!rows || !columns || !b || !(a || has_operand_fragments(product, 0, context))) return {};

  const Var accumulates("accumulates", kBool);
  std::vector<Stmt> steps{Evaluate{call(Intrinsic::wgmma_fence)}};
  for (int64_t k = 0; k < product.a.extent(1); k += depth) {
    for (const int64_t row : rows->offsets) {
      for (const int64_t column : columns->offsets) {
        const Wgmma wgmma{.n = static_cast<int>(width),
                          .a = product.a.type(),
                          .b = product.b.type(),
                          .d = d.type(),
                          .transposes_a = a && a->is_transposed(),
                          .transposes_b = b->is_transposed(),
                          .d_pointer = AddressOf{d.view, {d.address(number(row), number(column))}},
                          .a_source = a ? a->descriptor(rows->start, row, k, context)
                                        : fragment_pointer(product.a, 0, number(row), number(k), context),
                          .b_descriptor = b->descriptor(columns->start, column, k, context),
                          .accumulates = k == 0 ? Expr(accumulates) : boolean(true)};
        if (!wgmma.a_source || !wgmma.b_descriptor) return {};
        steps.emplace_back(Evaluate{wgmma.call()});
      }
    }
  }
  steps.emplace_back(Evaluate{call(Intrinsic::wgmma_commit)});
  const Stmt body = b->bind(Let{accumulates, product.accumulates, sequence(steps)});
  return guarded(holder.holds(), a ? a->bind(body) : body);
}

}  // namespace treadle::tiles
