// Shares out the iterations of a nest of `spread` loops. If it uses a tile in registers, each thread runs those whose
// elements it holds. Otherwise the threads take turns, a vector at a time.
//
//   for i, j in spread(4, 256, "warp"):           for turn in unroll(8):
//     B[i, j] = A[i, j]                    =>       for j in vectorized(4):
//                                                     B[turn // 2, turn % 2 * 128 + lane * 4 + j] = ...
//
// A tile in registers may accumulate along a loop that it does not use. Lanes then combine their parts by shuffles.

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/tiles/footprint.h"
#include "lower/tiles/operations.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kMostUnrolledTurns = 16;
/// A thread's own buffer stays in registers only if its indices are constant.
constexpr int64_t kMostUnrolledTurnsOverLocals = 256;
constexpr int64_t kMostLanes = 16;
constexpr int64_t kWarpSize = threads_in(ThreadGroup::warp);

struct Nest {
  std::vector<const For*> loops;
  Stmt body;

  explicit Nest(const For& outer) : loops{&outer} {
    VarSet vars{outer.var};
    while (const auto* inner = loops.back()->body.as<For>()) {
      if (inner->kind != LoopKind::spread || inner->group != outer.group || uses_any(inner->extent, vars)) break;
      loops.push_back(inner);
      vars.insert(inner->var);
    }
    body = loops.back()->body;
  }

  void for_each_access(FunctionRef<void(const Buffer&, const std::vector<Expr>&, bool is_write)> action) const {
    walk(
        body, [&](const Load& load) { action(load.buffer, load.indices, false); },
        [&](const Store& store) { action(store.buffer, store.indices, true); });
  }

  /// How many iterations of the last loop fill the widest access to memory. 1 if nothing is gained, or if they may
  /// update one element of a thread's own buffer.
  int64_t most_lanes(Context& context) const {
    int widest = 0;
    bool may_collide = false;
    for_each_access([&](const Buffer& buffer, const std::vector<Expr>& indices, bool is_write) {
      const auto is_regular = [&](const Expr& index) {
        const auto linear = context.analyzer().linear_in(context.resolved(index), loops.back()->var);
        return linear && as_int(linear->stride);
      };
      if (buffer->scope != Scope::local) widest = std::max(widest, buffer->type.bytes());
      may_collide |= buffer->scope == Scope::local && is_write && !std::ranges::all_of(indices, is_regular);
    });
    if (widest == 0 || may_collide) return 1;
    return std::clamp<int64_t>(context.target().vector_bytes / widest, 1, kMostLanes);
  }
};

Stmt loop_over(const Var& var, int64_t extent, LoopKind kind, const Stmt& body) {
  return For{var, constant(var.type(), extent), body, kind};
}

Stmt take_turns(const Nest& nest, Context& context) {
  const Team team = context.team(nest.loops.front()->group);
  const For& last = *nest.loops.back();
  const int64_t lanes =
      std::gcd(nest.most_lanes(context), context.analyzer().known_factor(context.resolved(last.extent)));
  const Var turn("turn", last.var.type());
  const Var lane(last.var.name(), last.var.type());
  const Expr position = turn * team.size + team.rank;

  VarMap<Expr> values;
  Expr count = constant(turn.type(), 1);
  for (const For* loop : std::views::reverse(nest.loops)) {
    const Expr extent = maximum(loop == &last ? floor_div(loop->extent, lanes) : loop->extent, 0);
    const Expr steps = floor_div(position, count);
    const Expr value = loop == nest.loops.front() ? steps : floor_mod(steps, extent);
    values[loop->var] = cast(loop->var.type(), loop == &last ? value * lanes + lane : value);
    count = count * extent;
    if (is_constant(count, 0)) return no_op();
  }
  Stmt body = loop_over(lane, lanes, LoopKind::vectorized, substitute(nest.body, values));
  if (!context.is_multiple(count, team.size)) body = If{lt(position, count), body};

  bool has_locals = false;
  nest.for_each_access([&](const Buffer& buffer, const auto&, bool) { has_locals |= buffer->scope == Scope::local; });
  const Expr turns = cast(turn.type(), tiles_of(count, team.size));
  const bool is_short =
      as_int(turns).value_or(INT64_MAX) <= (has_locals ? kMostUnrolledTurnsOverLocals : kMostUnrolledTurns);
  return For{turn, turns, body, is_short ? LoopKind::unrolled : LoopKind::serial};
}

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
    walk(nest_.body, [&](const For& inner) {
      if (!uses(context_.analyzer().simplify(access.footprint.first_thread()), inner.var)) return;
      throw ProgramError("loop `{}` goes through elements of `{}` that are in different threads", inner.var,
                         access.buffer())
          .help("make it one of the loops of `T.spread`");
    });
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
    const auto* load = expr.as<Load>();
    if (!load || !is_spread(load->buffer)) return rewrite_children(expr);
    return Load{view_of(load->buffer), slot_of(access_at(load->buffer, load->indices)), (*this)(load->mask)};
  }

  Stmt rewrite(const Stmt& stmt) override {
    const auto* store = stmt.as<Store>();
    if (store && is_spread(store->buffer)) {
      const TileAccess& access = access_at(store->buffer, store->indices);
      if (!threads_across(access).empty()) return accumulate(*store, access);
      return Store{view_of(store->buffer), slot_of(access), (*this)(store->value), (*this)(store->mask)};
    }
    // What all the threads can see is done once, and not for each copy of the tile.
    const bool is_visible = store ? store->buffer->scope != Scope::local : stmt.as<Evaluate>() != nullptr;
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
    for (const Step& step : lanes) {
      const int64_t reach = step.stride * step.extent;
      if (reach <= kWarpSize && std::has_single_bit<uint64_t>(reach) &&
          context_.is_multiple(access.footprint.first_thread(), reach))
        continue;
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
    const auto each_slot = [&](FunctionRef<Stmt(const Var&)> action) {
      const Var slot("slot");
      return loop_over(slot, *as_int(parts->shape[0]), LoopKind::unrolled, action(slot));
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
};

}  // namespace

Stmt lower_spread(const For& outer, Context& context) {
  const Nest nest(outer);
  std::vector<Stmt> bindings;  // innermost first
  walk(nest.body, [&](const Stmt& stmt) {
    const SiteScope here(stmt.site());
    bindings.push_back(stmt);
    const auto* inner = stmt.as<For>();
    const auto* evaluate = stmt.as<Evaluate>();
    const auto* call = evaluate ? evaluate->value.as<Call>() : nullptr;
    if ((inner && inner->kind == LoopKind::spread) ||
        (call && (call->intrinsic == Intrinsic::tile_copy || call->intrinsic == Intrinsic::tile_gemm))) {
      throw ProgramError("one thread runs each iteration of `T.spread`, so there can be no tile operation in it")
          .help("write a plain loop here");
    }
    if (const auto* jump = stmt.as<Jump>(); jump && jump->kind == JumpKind::finish) {
      throw ProgramError("a thread cannot return from inside `T.spread`, as it has more iterations to run");
    }
  });
  for (const For* loop : nest.loops) context.analyzer().bind_range(loop->var, loop->extent);
  for (const Stmt& stmt : std::views::reverse(bindings)) context.enter(stmt);

  std::vector<TileAccess> accesses;
  nest.for_each_access([&](const Buffer& buffer, const std::vector<Expr>& indices, bool is_write) {
    if (is_spread(buffer)) accesses.push_back(analyse(buffer, indices, is_write, nest, context));
  });
  return accesses.empty() ? take_turns(nest, context) : OwnerComputes(nest, std::move(accesses), context).lower();
}

}  // namespace treadle::tiles
