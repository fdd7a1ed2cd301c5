// Replaces each buffer that has a layout by its plain memory, and each index into it by an address.
//
//   S = alloc((4, 8), layout=S[(4, 8) : (1, 5)])      =>      S = alloc((39,))
//   S[i, j] = 0                                               S[i + j * 5] = 0
//
// Also aligns shared memory for the hardware that swizzles it or copies boxes to it.
// Needs: tiles lowered, so that nothing indexes a tile that is in the registers of several threads.

#include <algorithm>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/passes.h"
#include "lower/tiles/footprint.h"

namespace treadle {
namespace {

constexpr int64_t kBoxAlignment = 128;
constexpr int64_t kLongestHardwarePeriod = 1024;

class LayoutApplier : public Rewriter {
 public:
  explicit LayoutApplier(const Function& function) {
    for (const Parameter& parameter : function.parameters) has_work_ |= parameter.buffer && parameter.buffer->layout;
    const auto note = [&](const Buffer& buffer) {
      if (buffer->layout)
        align(buffer,
              std::min(buffer->layout->swizzle.period() * buffer->type.element().bytes(), kLongestHardwarePeriod));
    };
    walk(
        function.body, [&](const Allocate& allocate) { note(allocate.buffer); },
        [&](const View& view) { note(view.buffer); },
        [&](const Call& call) {
          if (call.intrinsic != Intrinsic::tensor_load && call.intrinsic != Intrinsic::tensor_store) return;
          align(pointed_at(call.operands[1])->buffer, kBoxAlignment);
        },
        [&](const Block& block) {
          for (const Buffer& buffer : block.allocations) refuse_layout(buffer);
          for (const Match& alias : block.matches)
            std::ranges::for_each(std::array{alias.buffer, alias.source.buffer}, refuse_layout);
        });
  }

  Function apply(Function function) {
    if (!has_work_) return function;
    std::vector<Buffer> views;
    for (Parameter& parameter : function.parameters) {
      const Buffer tile = parameter.buffer;
      if (!tile || !tile->layout) continue;
      views.push_back(declare(tile));
      if (as_int(views.back()->shape[0]) > as_int(element_count(tile->shape))) {
        throw ProgramError(tile.site(),
                           "the layout of `{}` spans {} elements, but an argument of its shape has only {}", tile,
                           views.back()->shape[0], element_count(tile->shape));
      }
      BufferInfo info = *tile;
      info.layout = nullptr;
      parameter = Buffer(std::move(info));
    }
    function.body = (*this)(function.body);
    for (const Buffer& view : views) function.body = View{view, function.body};
    return function;
  }

 private:
  static void refuse_layout(const Buffer& buffer) {
    if (!buffer->layout) return;
    throw ProgramError(buffer.site(), "a block cannot allocate or match `{}`, which has a layout", buffer)
        .help("use `transform_layout` in a schedule, or a layout in a native kernel");
  }

  void align(const Buffer& buffer, int64_t bytes) {
    has_work_ = true;
    int& alignment = alignments_[buffer->data];
    if (is_shared(buffer->scope)) alignment = std::max(alignment, static_cast<int>(bytes));
  }

  Buffer redeclare(const Buffer& buffer) override {
    const Buffer own = Rewriter::redeclare(buffer);
    const Buffer plain = own->layout ? tiles::plain_view(own) : own;
    if (plain->alignment >= alignments_[plain->data]) return plain;
    BufferInfo info = *plain;
    info.alignment = alignments_[info.data];
    return Buffer(std::move(info));
  }

  std::vector<Expr> address(const Buffer& buffer, const std::vector<Expr>& indices) {
    if (is_spread(buffer)) {
      throw ProgramError("`{}` is spread over threads, so one thread cannot index it", buffer)
          .help("use it in a tile primitive or under `T.spread`; `{}.local()` has this thread's own elements", buffer);
    }
    return {buffer->layout->address(row_major_position(buffer, (*this)(indices)))};
  }

  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>(); load && load->buffer->layout) {
      return Load{replacement(load->buffer), address(load->buffer, load->indices), (*this)(load->mask)};
    }
    if (const auto* pointer = expr.as<AddressOf>(); pointer && pointer->buffer->layout) {
      return AddressOf{replacement(pointer->buffer), address(pointer->buffer, pointer->indices)};
    }
    return rewrite_children(expr);
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* store = stmt.as<Store>(); store && store->buffer->layout) {
      return Store{replacement(store->buffer), address(store->buffer, store->indices), (*this)(store->value),
                   (*this)(store->mask), store->mode};
    }
    if (!stmt.as<Block>()) return rewrite_children(stmt);
    Block block = *stmt.as<Block>();
    block.reads = block.writes = std::nullopt;  // they are in terms of the tiles, and lowering has no use for them
    return rewrite_children(block);
  }

  bool has_work_ = false;
  VarMap<int> alignments_;  // of each piece of storage, in bytes
};

}  // namespace

Function apply_layouts(const Function& function, const Target& /*target*/) {
  return LayoutApplier(function).apply(function);
}

}  // namespace treadle
