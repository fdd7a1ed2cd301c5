// A product of tiles by `mma.sync`. At each step along K, a warp loads its fragments of A and B, and multiplies each
// pair. Fragments come from shared memory by `ldmatrix` where the layout allows, and otherwise an element at a time.

#include <algorithm>

#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "lower/capabilities.h"
#include "lower/tiles/product.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kWarpSize = threads_in(ThreadGroup::warp);
constexpr int kWordBytes = 4;
constexpr int kRowBytes = 16;  // of each matrix of `ldmatrix`
constexpr int kDepthBytes = 32;

Expr number(int64_t value) { return constant(kInt32, value); }

/// Whether the matrix is made of aligned runs of 16 bytes along one side.
bool has_rows_along(const Matrix& matrix, int side, Context& context) {
  const Buffer& buffer = matrix.buffer();
  const int64_t run = kRowBytes / matrix.type().bytes();
  const std::optional<Steps> runs = between(matrix.steps(side), run, matrix.extent(side));
  if (!matrix.footprint || !is_shared(buffer->scope) || buffer->peer || !runs) return false;
  const Swizzle& swizzle = matrix.footprint->layout().swizzle;
  const auto is_aligned = [&](const Step& step) { return step.stride % run == 0; };
  return stride_between(matrix.steps(side), 1, run) == 1 && std::ranges::all_of(*runs, is_aligned) &&
         std::ranges::all_of(matrix.steps(1 - side), is_aligned) &&
         (swizzle.bits == 0 || (int64_t{1} << swizzle.kept_bits) >= run) &&
         context.is_multiple(matrix.address(number(0), number(0)), run) &&
         (!buffer->offset || context.is_multiple(buffer->offset, run));
}

/// A warp's fragments of A or of B, for one step along K.
class Fragments {
 public:
  Fragments(const Matrix& matrix, int which, const Repeats& repeats, Context& context)
      : matrix_(matrix),
        which_(which),
        repeats_(repeats),
        context_(context),
        in_word_(kWordBytes / matrix.type().bytes()),
        words_(which == 0 ? 4 : 2),
        lane_(context.thread_in(ThreadGroup::warp)),
        registers_({.name = matrix.buffer()->name + "_fragments",
                    .type = matrix.type(),
                    .shape = {number(word_count() * in_word_)},
                    .scope = Scope::local}) {}

  const Buffer& registers() const { return registers_; }
  Expr pointer(size_t fragment) const { return word_pointer(static_cast<int64_t>(fragment) * words_); }

  Stmt load(const Expr& k) const {
    if (has_rows_along(matrix_, 1, context_)) return load_matrices(k, false);
    if (in_word_ == 2 && has_rows_along(matrix_, 0, context_)) return load_matrices(k, true);
    std::vector<Stmt> loads;
    for (const int64_t offset : repeats_.offsets) {
      for (int element = 0; element < words_ * in_word_; ++element) {
        const auto [first, second] = fragment_place(which_, element, matrix_.type());
        loads.emplace_back(
            Store{registers_, {number(std::ssize(loads))}, element_at(number(offset + first), k + second)});
      }
    }
    return sequence(loads);
  }

 private:
  int64_t word_count() const { return std::ssize(repeats_.offsets) * words_; }
  Expr word_pointer(int64_t word) const { return AddressOf{registers_, {number(word * in_word_)}}; }

  Expr element_at(const Expr& first, const Expr& second) const {
    if (is_spread(matrix_.buffer())) return Load{matrix_.view, {matrix_.address(first, second)}};
    return Load{matrix_.buffer(),
                matrix_.at(repeats_.start + first + floor_div(lane_, 4), second + floor_mod(lane_, 4) * in_word_)};
  }

  /// Each word is one 8 x 8 matrix, whose rows eight lanes point at. An instruction loads up to four.
  Stmt load_matrices(const Expr& k, bool transposes) const {
    std::vector<Stmt> loads;
    for (int64_t word = 0; word < word_count(); word += 4) {
      const int64_t count = std::min<int64_t>(4, word_count() - word);
      const Expr matrix = floor_mod(floor_div(lane_, 8), count);
      const Expr row = floor_mod(lane_, 8);
      const int64_t offset = repeats_.offsets[word / words_];
      const int64_t last_offset = repeats_.offsets[(word + count - 1) / words_];
      const Expr low = floor_mod(matrix, 2);
      const Expr high = floor_div(matrix, 2);
      const Expr first = repeats_.start + offset + (which_ == 0 ? low * 8 : high * (last_offset - offset));
      const Expr second = k + (which_ == 0 ? high : low) * (4 * in_word_);
      std::vector<Expr> operands{
          boolean(transposes), number(count), StringImm{".b16"},
          AddressOf{matrix_.buffer(), transposes ? matrix_.at(first, second + row) : matrix_.at(first + row, second)}};
      for (int64_t each = 0; each < count; ++each) operands.push_back(word_pointer(word + each));
      loads.emplace_back(Evaluate{call(Intrinsic::ldmatrix, operands)});
    }
    return sequence(loads);
  }

  const Matrix& matrix_;
  int which_;
  const Repeats& repeats_;
  Context& context_;
  int in_word_;
  int words_;  // in a fragment
  Expr lane_;
  Buffer registers_;
};

}  // namespace

Stmt multiply_by_warps(const Product& product, Context& context) {
  const Matrix& d = product.d;
  const DataType type = product.a.type();
  const int depth = kDepthBytes / type.bytes();
  const int least_capability = type.is_float() && type.bits == 8 ? 89 : 80;
  const auto is_usable = [&](const Matrix& operand, int which) {
    return operand.buffer()->scope != Scope::local || has_operand_fragments(product, which, context);
  };
  if (!d.footprint || !has_intrinsic(context.target(), Intrinsic::mma) ||
      context.target().compute_capability() < least_capability || product.a.extent(1) % depth != 0 ||
      !has_result_fragments(d, kWarpSize, context) || !is_usable(product.a, 0) || !is_usable(product.b, 1)) {
    return {};
  }
  const Holder holder(*d.footprint, context);
  const std::optional<Repeats> rows = Repeats::of(d, 0, 16, kWarpSize, holder);
  const std::optional<Repeats> columns = Repeats::of(d, 1, 8, kWarpSize, holder);
  if (!rows || !columns) return {};

  const Fragments a(product.a, 0, *rows, context);
  const Fragments b(product.b, 1, *columns, context);
  const Var step("k");
  std::vector<Stmt> body{a.load(step * depth), b.load(step * depth)};
  for (size_t i = 0; i < rows->offsets.size(); ++i) {
    for (size_t j = 0; j < columns->offsets.size(); ++j) {
      const Expr sum = AddressOf{d.view, {d.address(number(rows->offsets[i]), number(columns->offsets[j]))}};
      body.emplace_back(Evaluate{
          Mma{16, 8, depth, type, product.b.type(), d.type(), d.type(), false, sum, a.pointer(i), b.pointer(j), sum}
              .call()});
    }
  }
  const Stmt one_step = Allocate{a.registers(), Allocate{b.registers(), sequence(body)}};
  return guarded(holder.holds(), For{step, number(product.a.extent(1) / depth), one_step, LoopKind::unrolled});
}

}  // namespace treadle::tiles
