// Keeps a buffer of scope `warp` in registers: each thread holds the elements that it writes, and reads others' by
// shuffles.
//
//   W = alloc(64, "warp")                        W = alloc(2, "local")
//   for j in range(2): W[j * 32 + tx] = ...  =>  for j in range(2): W[j] = ...
//   ... W[32 + (tx + 1) % 32] ...                ... shuffle(W[1], (tx + 1) % 32) ...
//
// A buffer that cannot be kept so is shared memory instead, in which each row of threads has its own elements. That is
// settled first, as it needs barriers. Needs: flat buffers.

#include <bit>

#include "arith/analyzer.h"
#include "arith/dependents.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/passes.h"
#include "lower/replicate.h"

namespace treadle {
namespace {

/// Past its row's `start`, element e of a buffer belongs to thread `e / run % width` of threadIdx.x.
struct Layout {
  Expr start;  ///< over the other thread indices
  int64_t run = 0;
  int64_t registers = 1;
  std::vector<std::pair<int64_t, Expr>> rows;  ///< the stride and the extent of each index in `start`
};

/// The operand, if it points into warp memory and the instruction takes it from registers. Otherwise null.
const AddressOf* warp_registers(const Call& call, size_t position) {
  const OperandInfo* const wanted = info(call.intrinsic).operand(position);
  const auto* address = call.operands[position].as<AddressOf>();
  return wanted && wanted->space == Space::local && address && address->buffer->scope == Scope::warp ? address
                                                                                                     : nullptr;
}

/// Rewrites one kernel, and notes the buffers for which that does not work.
class WarpRewriter : public Rewriter {
 public:
  WarpRewriter(const Launch& launch, const Target& target, Analyzer& analyzer) : analyzer_(analyzer) {
    for (const ThreadIndex& index : launch.indices) {
      if (index.axis == ThreadAxis::thread_x) {
        lane_ = index.var;
        width_ = as_int(index.extent).value_or(0);
        varying_.insert(lane_);
      } else if (is_thread_axis(index.axis)) {
        rows_.insert(index.var);
        extents_[index.var] = index.extent;
      }
    }
    if (width_ > target.shuffle_width() || !std::has_single_bit<uint64_t>(width_)) width_ = 0;
    walk(
        launch.body, [&](const Store& store) { choose_layout(store.buffer, store.indices[0]); },
        [&](const Call& call) {
          for (size_t position = 0; position < call.operands.size(); ++position) {
            const AddressOf* const first = warp_registers(call, position);
            if (first) choose_layout(first->buffer, first->indices[0]);
          }
        },
        [&](const View& view) { misfits.insert(view.buffer->data); },
        [&](const Var& pointer) { misfits.insert(pointer); }, [&](const Jump&) { is_divergent_ = true; });
  }

  VarSet misfits;
  BufferSet operands;  ///< of instructions, and so with no shared memory to fall back on

 private:
  void choose_layout(const Buffer& buffer, const Expr& index) {
    if (buffer->scope != Scope::warp || width_ == 0 || index.type().is_vector() || layouts_.contains(buffer)) return;
    Layout layout{int64(0)};
    const auto stride_along = [&](const Var& var) {
      const std::optional<Linear> linear = analyzer_.linear_in(index, var);
      return linear ? as_int(linear->stride).value_or(0) : 0;
    };
    for (const auto& [row, extent] : extents_) {
      const int64_t stride = stride_along(row);
      layout.start = layout.start + cast(kInt64, row) * stride;
      if (stride != 0) layout.rows.emplace_back(std::abs(stride), extent);
    }
    layout.run = stride_along(lane_);
    if (layout.run > 0) layouts_[buffer] = layout;
  }

  struct Location {
    Expr thread;
    Expr position;  ///< among that thread's registers
    bool is_own;
  };

  /// A row of threads is a warp or part of one, and has its own copy. So an index must not choose among rows.
  std::optional<Location> locate(const Buffer& buffer, const Expr& index) {
    const auto found = layouts_.find(buffer);
    if (found == layouts_.end() || index.type().is_vector() || index.effect() != Effect::none) return std::nullopt;
    Layout& layout = found->second;
    const Expr element = analyzer_.simplify(substitute(index, lets_) - layout.start);
    const Expr thread = analyzer_.simplify(floor_mod(floor_div(element, layout.run), width_));
    const Expr position =
        analyzer_.simplify(floor_div(element, layout.run * width_) * layout.run + floor_mod(element, layout.run));
    for (const auto& [stride, extent] : layout.rows) {
      if (!analyzer_.can_prove(eq(floor_mod(floor_div(element, stride), extent), 0))) return std::nullopt;
    }
    const Bounds range = analyzer_.bounds(position);
    if (uses_any(element, rows_) || uses_any(position, varying_) || range.min < 0 ||
        range.max >= as_int(buffer->shape[0]).value_or(0)) {
      return std::nullopt;
    }
    layout.registers = std::max(layout.registers, static_cast<int64_t>(range.max) + 1);
    return Location{thread, position, analyzer_.can_prove_equal(thread, lane_)};
  }

  bool varies(const Expr& expr) {
    const Expr plain = analyzer_.simplify(substitute(expr, lets_));
    return expr.effect() != Effect::none || uses_any(plain, varying_) || uses_any(plain, rows_);
  }

  Expr rewrite_call(Call call) {
    for (size_t position = 0; position < call.operands.size(); ++position) {
      const AddressOf* const first = warp_registers(call, position);
      call.operands[position] = first ? own_registers(*first) : (*this)(call.operands[position]);
    }
    return call;
  }

  Expr own_registers(const AddressOf& first) {
    const Buffer& buffer = first.buffer;
    operands.insert(buffer);
    const std::optional<Location> at = locate(buffer, first.indices[0]);
    if (!at || !at->is_own) {
      misfits.insert(buffer->data);
      return first;
    }
    int64_t& registers = layouts_[buffer].registers;  // the instruction takes those that follow, too
    registers = std::max(registers, as_int(buffer->shape[0]).value_or(0) / width_);
    return AddressOf{buffer, {at->position}};
  }

  Expr rewrite(const Expr& expr) override {
    if (const auto* call = expr.as<Call>()) return rewrite_call(*call);
    if (const auto* address = expr.as<AddressOf>()) misfits.insert(address->buffer->data);
    const auto* choice = expr.as<Select>();
    const auto* node = expr.as<Binary>();
    if ((choice || (node && node->op >= BinaryOp::logical_and)) && expr.effect() != Effect::none) {
      // What is read here is read by only some threads.
      const bool outer = std::exchange(is_divergent_, is_divergent_ || varies(choice ? choice->condition : node->a));
      Expr result = rewrite_children(expr);
      is_divergent_ = outer;
      return result;
    }
    const auto* load = expr.as<Load>();
    if (!load || load->buffer->scope != Scope::warp) return rewrite_children(expr);
    const std::optional<Location> at = locate(load->buffer, load->indices[0]);
    if (!at || (!at->is_own && is_divergent_)) {
      misfits.insert(load->buffer->data);
      return expr;
    }
    const Expr held = Load{load->buffer, {at->position}};
    if (at->is_own) return held;
    return Call{held.type(),
                Intrinsic::warp_shuffle,
                {max_value(kUInt32), held, cast(kInt32, at->thread), constant(kInt32, width_)}};
  }

  Stmt rewrite(const Stmt& stmt) override {
    const bool outer = is_divergent_;
    match(
        stmt,
        [&](const Let& let) {
          if (let.value.effect() == Effect::none) {
            lets_[let.var] = substitute(let.value, lets_);
          } else {
            varying_.insert(let.var);
          }
        },
        [&](const If& branch) { is_divergent_ |= varies(branch.condition); },
        [&](const For& loop) { is_divergent_ |= varies(loop.extent) || loop.kind == LoopKind::vectorized; },
        [&](const While&) { is_divergent_ = true; }, [](const auto&) {});
    Stmt result = rewrite_children(stmt);
    is_divergent_ = outer;
    if (const auto* store = result.as<Store>(); store && store->buffer->scope == Scope::warp) {
      const std::optional<Location> at = locate(store->buffer, store->indices[0]);
      if (at && at->is_own) return Store{store->buffer, {at->position}, store->value};
      misfits.insert(store->buffer->data);
    }
    if (const auto* allocate = result.as<Allocate>(); allocate && allocate->buffer->scope == Scope::warp) {
      BufferInfo info = *allocate->buffer;
      const auto layout = layouts_.find(allocate->buffer);
      info.shape = {int64(layout == layouts_.end() ? 1 : layout->second.registers)};
      info.scope = Scope::local;
      info.former_strides.clear();
      const Buffer registers(std::move(info));
      return Allocate{registers, substitute(allocate->body, {}, {{allocate->buffer, registers}})};
    }
    return result;
  }

  Analyzer& analyzer_;
  Var lane_;
  int64_t width_ = 0;
  VarSet rows_;
  VarMap<Expr> extents_;  // of the rows
  VarSet varying_;        // within a row
  VarMap<Expr> lets_;
  BufferMap<Layout> layouts_;
  bool is_divergent_ = false;
};

bool has_warp_memory(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Allocate& allocate) { found |= allocate.buffer->scope == Scope::warp; });
  return found;
}

Function rewrite_kernels(const Function& function, const Target& target, VarSet& misfits) {
  Analyzer analyzer(function, Arithmetic::values);
  analyzer.bind_all(function.body);
  Function result = function;
  result.body = rewrite(function.body, [&](const Stmt& stmt) -> std::optional<Stmt> {
    if (!stmt.as<Launch>()) return std::nullopt;
    WarpRewriter rewriter(*stmt.as<Launch>(), target, analyzer);
    Stmt kernel = rewriter(stmt);
    misfits.merge(rewriter.misfits);
    for (const Buffer& buffer : rewriter.operands) {
      if (!misfits.contains(buffer->data)) continue;
      throw ProgramError(buffer.site(), "tensor cores use `{}`, but its elements cannot be kept in registers", buffer)
          .help("give each of the 32 threads of threadIdx.x its own run of them, as in `{}[tx, i]`", buffer);
    }
    return kernel;
  });
  return result;
}

/// Whether the rows of threads along an axis store to the same elements, and so each need a copy of the buffer.
bool needs_copies(const Allocate& allocate, const ThreadIndex& row) {
  VarSet indices{row.var};
  walk(allocate.body, [&](const For& loop) {
    if (loop.kind == LoopKind::thread && loop.axis == row.axis) indices.insert(loop.var);
  });
  const Dependents dependents(allocate.body, indices, /*are_real=*/true);
  const Var& storage = allocate.buffer->data;
  bool is_apart = false;
  bool is_named = variables_in(allocate.body).contains(storage);
  Analyzer analyzer(Arithmetic::indices);
  walk(
      allocate.body,
      [&](const Store& store) {
        is_apart |= store.buffer->data == storage && dependents.affect(analyzer.simplify(store.indices[0]));
      },
      [&](const View& view) { is_named |= view.buffer->data == storage; });
  if (is_apart || is_constant(row.extent, 1)) return false;
  if (!is_named) return true;
  throw ProgramError(allocate.buffer.site(), "`{}` is warp memory of each `{}`, so its `data` cannot be used",
                     allocate.buffer, row.axis)
      .help("use `ptr_to`, or shared memory with an axis for `{}`", row.axis);
}

class ScopeChanger : public Rewriter {
 public:
  VarSet storages;

 private:
  Buffer redeclare(const Buffer& buffer) override {
    if (buffer->scope != Scope::warp || !storages.contains(buffer->data)) return Rewriter::redeclare(buffer);
    BufferInfo info = *Rewriter::redeclare(buffer);
    info.scope = Scope::shared;
    return Buffer(std::move(info));
  }

  Stmt rewrite(const Stmt& stmt) override {
    const size_t outer = indices_.size();
    if (const auto* launch = stmt.as<Launch>()) indices_ = launch->indices;
    if (const auto* loop = stmt.as<For>(); loop && loop->is_launched()) {
      indices_.push_back({loop->axis, loop->var, loop->extent});
    }
    Stmt result = rewrite_children(stmt);
    indices_.resize(outer);
    const auto* allocate = stmt.as<Allocate>();
    if (!allocate || allocate->buffer->scope != Scope::warp || !storages.contains(allocate->buffer->data))
      return result;
    for (const ThreadIndex& index : indices_) {
      if (!is_thread_axis(index.axis) || index.axis == ThreadAxis::thread_x || !needs_copies(*allocate, index))
        continue;
      result = replicated(*result.as<Allocate>(), index.extent, index.var);
    }
    return result;
  }

  std::vector<ThreadIndex> indices_;
};

}  // namespace

Function settle_warp_memory(const Function& function, const Target& target) {
  if (!has_warp_memory(function)) return function;
  ScopeChanger changer;
  rewrite_kernels(form_launches(function, target), target, changer.storages);
  return changer(function);
}

Function shuffle_warp_memory(const Function& function, const Target& target) {
  if (!has_warp_memory(function)) return function;
  VarSet misfits;
  return isolate_effects(rewrite_kernels(function, target, misfits), target);
}

}  // namespace treadle
