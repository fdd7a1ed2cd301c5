// A nest of `spread` loops that uses a tile in registers: each thread runs the iterations whose elements it holds.
//
//   for i, j in spread(8, 8):           for j in unroll(2):
//     R[i, j] = A[i, j]          =>       R.local()[j] = A[lane // 4, lane % 4 * 2 + j]
//
// A tile may accumulate along a loop that it does not use. Lanes then combine their parts by shuffles.

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/tiles/footprint.h"
#include "lower/tiles/nest.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kWarpSize = threads_in(ThreadGroup::warp);

/// A load or store of a tile in registers, over the whole nest.
struct TileAccess {
  std::vector<Expr> indices;
  bool is_write;
  Footprint footprint;
  VarMap<Steps> steps;  ///< of each of the nest's variables that it uses

  const Buffer& buffer() const { return footprint.buffer(); }
  Steps threads_along(const Var& var) const { return steps.contains(var) ? thread_steps(steps.at(var)) : Steps(); }
};

TileAccess analyse(const Buffer& buffer, const std::vector<Expr>& indices, bool is_write, const Nest& nest,
                   Context& context) {
  Region region{buffer};
  VarMap<size_t> axes;
  for (const Expr& index : indices) {
    Range range{context.analyzer().simplify(context.resolved(index)), constant(kInt32, 1)};
    bool is_taken = false;
    for (const For* loop : nest.loops) {
      if (!uses(range.min, loop->var)) continue;
      const std::optional<Linear> linear = context.analyzer().linear_in(range.min, loop->var);
      if (!linear || !is_constant(linear->stride, 1) || std::exchange(is_taken, true) ||
          !axes.emplace(loop->var, region.ranges.size()).second) {
        throw ProgramError("`{}` is spread over threads, so it cannot have the index `{}`", buffer, index)
            .help("give each axis one of the loops' variables, plus an offset; `view` gives the tile another shape");
      }
      range = {linear->base, loop->extent};
    }
    if (index.type().is_vector()) throw ProgramError("`{}` is spread over threads, so it has no vectors", buffer);
    region.ranges.push_back(range);
  }
  const std::optional<Footprint> footprint = Footprint::of(region, context);
  if (!footprint) {
    throw ProgramError("the region `{}` does not line up with the layout of `{}`", to_string(region), buffer)
        .note(buffer.site(), "the layout is {}", *buffer->layout)
        .help("give the region a constant size, and start it at a multiple of that");
  }
  TileAccess access{indices, is_write, *footprint};
  for (const auto& [var, axis] : axes) access.steps[var] = footprint->steps(axis);
  return access;
}

/// Which thread runs an iteration is settled before its body starts.
void require_fixed_threads(const TileAccess& access, const Nest& nest, Context& context) {
  const Expr thread = context.analyzer().simplify(access.footprint.first_thread());
  const auto refuse = [&](const Var& cause) {
    throw ProgramError("`{}` changes within an iteration, so it cannot choose the thread that holds `{}`", cause,
                       Expr(Load{access.buffer(), access.indices}))
        .help("copy the tile to shared memory, and index it there");
  };
  walk(
      nest.body,
      [&](const For& inner) {
        if (!uses(thread, inner.var)) return;
        throw ProgramError("loop `{}` goes through elements of `{}` that are in different threads", inner.var,
                           access.buffer())
            .help("make it one of the loops of `T.spread`");
      },
      [&](const Let& let) {
        if (uses(thread, let.var)) refuse(let.var);
      },
      [&](const Store& store) {
        if (storage_use(thread).read.contains(store.buffer->data)) refuse(store.buffer->data);
      });
}

Expr identity_of(BinaryOp op, DataType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (op == BinaryOp::mul) return constant(type, 1);
  if (op == BinaryOp::add) return type.is_float() ? float_constant(type, -0.0) : constant(type, 0);
  if (type.is_float() && type.kind != TypeKind::finite_float) {
    return float_constant(type, op == BinaryOp::min ? kInfinity : -kInfinity);
  }
  return op == BinaryOp::min ? max_value(type) : min_value(type);
}

/// Runs each iteration in the threads that hold its element of one access, the anchor.
class OwnerComputes : public Rewriter {
 public:
  OwnerComputes(const Nest& nest, std::vector<TileAccess> accesses, Context& context)
      : nest_(nest),
        context_(context),
        accesses_(std::move(accesses)),
        anchor_(*std::ranges::max_element(
            accesses_, {}, [](const TileAccess& access) { return std::pair(access.steps.size(), access.is_write); })),
        holder_(anchor_.footprint, context) {}

  Stmt lower() {
    for (const TileAccess& access : accesses_) require_same_threads(access);
    holder_.require_arrival(nest_.group(), std::ranges::any_of(accesses_, &TileAccess::is_write), context_);
    // Each warp may name its own part of a larger tile, since only the holders of an element work on it.
    nest_.require_agreement(
        std::min(nest_.group(),
                 context_.size_of(ThreadGroup::block) % kWarpSize == 0 ? ThreadGroup::warp : ThreadGroup::thread),
        context_);
    for (const For* loop : nest_.loops) add_loops(*loop);
    Stmt body = (*this)(nest_.body);
    for (For& loop : std::views::reverse(loops_)) {
      loop.body = body;
      body = loop;
    }
    body = guarded(holder_.holds(), body);
    for (const auto& [tile, reduction] : reductions_) body = combine_lanes(view_of(tile), reduction, body);
    for (const auto& [tile, view] : views_) body = View{view, body};
    return body;
  }

 private:
  /// Each thread accumulates in `parts`, which has the shape of its share of the tile.
  struct Reduction {
    BinaryOp op;
    Buffer parts;
    Steps lanes;
  };

  /// The anchor's thread steps along the loops that `access` does not use.
  Steps threads_across(const TileAccess& access) const {
    Steps steps;
    for (const auto& [var, along] : anchor_.steps) {
      if (!access.steps.contains(var)) std::ranges::copy(thread_steps(along), std::back_inserter(steps));
    }
    return steps;
  }

  void require_same_threads(const TileAccess& access) {
    Steps running = threads_across(access);
    std::ranges::copy(anchor_.footprint.replicas(), std::back_inserter(running));
    const std::vector<int64_t> users = offsets_of(running, &Step::stride);
    const std::vector<int64_t> holders = offsets_of(access.footprint.replicas(), &Step::stride);
    const auto is_alike = [&](const Var& var) { return access.threads_along(var) == anchor_.threads_along(var); };
    if (!std::ranges::all_of(std::views::keys(access.steps), is_alike) ||
        !start_together(access.footprint, anchor_.footprint, context_) ||
        !(access.is_write ? users == holders : std::ranges::includes(holders, users))) {
      throw ProgramError("`{}` and `{}` keep these elements in different threads",
                         Expr(Load{access.buffer(), access.indices}), Expr(Load{anchor_.buffer(), anchor_.indices}))
          .help("allocate one with `T.alloc_like` the other, or copy it through shared memory");
    }
  }

  void add_loops(const For& loop) {
    const DataType type = loop.var.type();
    if (!anchor_.steps.contains(loop.var)) {
      const auto indexes_tile = [&](const TileAccess& access) { return access.steps.contains(loop.var); };
      loops_.push_back({loop.var,
                        loop.extent,
                        {},
                        std::ranges::any_of(accesses_, indexes_tile) ? LoopKind::unrolled : LoopKind::serial});
      return;
    }
    const Steps& steps = anchor_.steps.at(loop.var);
    Expr own = constant(type, 0);
    const auto add = [&](int64_t weight, int64_t extent, LoopKind kind) {
      loops_.push_back({Var(loop.var.name(), type), constant(type, extent), {}, kind});
      own = own + loops_.back().var * weight;
    };
    for (const Step& step : std::views::reverse(steps)) {
      if (step.picks_thread) continue;
      const bool is_innermost = &loop == nest_.loops.back() && step.weight == 1;
      const int64_t lanes = is_innermost ? std::gcd(step.extent, nest_.most_lanes(context_)) : 1;
      if (lanes < step.extent) add(step.weight * lanes, step.extent / lanes, LoopKind::unrolled);
      if (lanes > 1) add(1, lanes, LoopKind::vectorized);
    }
    own_parts_[loop.var] = own;
    replace(loop.var, cast(type, own + holder_.index_part(steps)));
  }

  const TileAccess& access_at(const Buffer& buffer, const std::vector<Expr>& indices) const {
    return *std::ranges::find_if(accesses_, [&](const TileAccess& access) {
      return access.buffer() == buffer && identical(access.indices, indices);
    });
  }

  const Buffer& view_of(const Buffer& tile) {
    if (!views_.contains(tile)) views_[tile] = plain_view(tile);
    return views_.at(tile);
  }

  /// Where an element is among the thread's own does not depend on which thread that is.
  std::vector<Expr> slot_of(const TileAccess& access) {
    std::vector<Expr> indices;
    for (const Expr& index : access.indices) indices.push_back(substitute(context_.resolved(index), own_parts_));
    return {(*this)(access.footprint.address(indices))};
  }

  Expr rewrite(const Expr& expr) override {
    if (atomic_target(expr) && holder_.has_first_copy() && !is_done_once_) {
      throw ProgramError("several threads hold copies of `{}`, and each would repeat this atomic", anchor_.buffer())
          .help("leave its result unused, or give it a loop of its own");
    }
    const auto* load = expr.as<Load>();
    if (!load || !is_spread(load->buffer)) return rewrite_children(expr);
    return Load{view_of(load->buffer), slot_of(access_at(load->buffer, load->indices)), (*this)(load->mask)};
  }

  Stmt rewrite(const Stmt& stmt) override {
    const auto* store = stmt.as<Store>();
    // What all the threads can see is done once, and not for each copy of the tile.
    const bool is_visible = store ? store->buffer->scope != Scope::local : stmt.as<Evaluate>() != nullptr;
    is_done_once_ = is_visible;
    if (store && is_spread(store->buffer)) {
      const TileAccess& access = access_at(store->buffer, store->indices);
      if (!threads_across(access).empty()) return accumulate(*store, access);
      return Store{view_of(store->buffer), slot_of(access), (*this)(store->value), (*this)(store->mask)};
    }
    return guarded(is_visible ? holder_.has_first_copy() : Expr(), rewrite_children(stmt));
  }

  Stmt accumulate(const Store& store, const TileAccess& access) {
    const Buffer& tile = store.buffer;
    const Expr element = Load{tile, store.indices};
    const auto* update = store.value.as<Binary>();
    const auto is_of_tile = [&](const TileAccess& other) { return other.buffer()->data == tile->data; };
    const bool combines = update && (update->op == BinaryOp::add || update->op == BinaryOp::mul ||
                                     update->op == BinaryOp::min || update->op == BinaryOp::max);
    const Expr term = !combines                       ? Expr()
                      : identical(update->a, element) ? update->b
                      : identical(update->b, element) ? update->a
                                                      : Expr();
    if (!term || store.mask || storage_use(term).read.contains(tile->data) ||
        std::ranges::count_if(accesses_, is_of_tile) != 2) {
      throw ProgramError("several threads make this store to `{}`, so it must be a reduction", element)
          .help("combine it with a term by +, *, `T.min` or `T.max`, and use `{}` nowhere else in these loops", tile);
    }
    const Steps lanes = threads_across(access);
    if (!std::ranges::all_of(lanes, [&](const Step& step) { return holder_.is_bits_of_lane(step, context_); })) {
      throw ProgramError("this reduction of `{}` needs threads that shuffles cannot pair up", anchor_.buffer())
          .note(anchor_.buffer().site(), "its layout is {}", anchor_.footprint.layout())
          .help("reduce within each warp, or copy the tile to shared memory and reduce it there");
    }
    BufferInfo info = *view_of(tile);
    const Buffer parts({.name = info.name + "_parts", .type = info.type, .shape = info.shape, .scope = Scope::local});
    reductions_.emplace(tile, Reduction{update->op, parts, lanes});
    const std::vector<Expr> slot = slot_of(access);
    return Store{parts, slot, Binary{update->op, Load{parts, slot}, (*this)(term)}};
  }

  Stmt combine_lanes(const Buffer& own, const Reduction& reduction, const Stmt& accumulation) {
    const Buffer& parts = reduction.parts;
    const auto each_slot = [&](FunctionRef<Stmt(const Var&)> action) -> Stmt {
      const Var slot("slot");
      return For{slot, cast(slot.type(), parts->shape[0]), action(slot), LoopKind::unrolled};
    };
    const auto combine = [&](const Buffer& into, const Var& slot, const Expr& term) {
      return Store{into, {slot}, Binary{reduction.op, Load{into, {slot}}, term}};
    };
    const Team team = context_.team(ThreadGroup::warp);
    if (team.size != kWarpSize) throw ProgramError("a reduction over lanes needs all the threads of each warp");
    std::vector<Stmt> steps{
        each_slot([&](const Var& slot) { return Store{parts, {slot}, identity_of(reduction.op, parts->type)}; }),
        accumulation};
    for (const Step& step : reduction.lanes) {
      for (int64_t distance = step.stride; distance < step.stride * step.extent; distance *= 2) {
        steps.push_back(each_slot([&](const Var& slot) {
          const Var other("other", parts->type);
          const Call shuffle{
              parts->type,
              Intrinsic::warp_shuffle_xor,
              {max_value(kUInt32), Load{parts, {slot}}, constant(kInt32, distance), constant(kInt32, kWarpSize)}};
          return Let{other, shuffle, combine(parts, slot, other)};
        }));
      }
    }
    steps.push_back(each_slot([&](const Var& slot) { return combine(own, slot, Load{parts, {slot}}); }));
    return Allocate{parts, sequence(steps)};
  }

  const Nest& nest_;
  Context& context_;
  std::vector<TileAccess> accesses_;
  const TileAccess& anchor_;
  Holder holder_;
  std::vector<For> loops_;  // that a thread runs, outermost first
  VarMap<Expr> own_parts_;  // what these add to each of the nest's variables
  BufferMap<Buffer> views_;
  BufferMap<Reduction> reductions_;
  bool is_done_once_ = false;  // of the statement at hand
};

}  // namespace

Stmt run_in_owners(const Nest& nest, Context& context) {
  std::vector<TileAccess> accesses;
  nest.for_each_access([&](const Buffer& buffer, const std::vector<Expr>& indices, bool is_write) {
    if (!is_spread(buffer)) return;
    accesses.push_back(analyse(buffer, indices, is_write, nest, context));
    require_fixed_threads(accesses.back(), nest, context);
  });
  return OwnerComputes(nest, std::move(accesses), context).lower();
}

}  // namespace treadle::tiles
