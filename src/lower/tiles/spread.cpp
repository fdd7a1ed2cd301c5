// Shares out the iterations of a nest of `spread` loops. If it uses a tile in registers, each thread runs those whose
// elements it holds: see spread_registers.cpp. Otherwise the threads take turns, a vector at a time.
//
//   for i, j in spread(4, 256, "warp"):           for turn in unroll(8):
//     B[i, j] = A[i, j]                    =>       for j in vectorized(4):
//                                                     B[turn // 2, turn % 2 * 128 + lane * 4 + j] = ...

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/intrinsic.h"
#include "ir/layout.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/tiles/nest.h"
#include "lower/tiles/operations.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kMostUnrolledTurns = 16;
/// A thread's own buffer stays in registers only if its indices are constant.
constexpr int64_t kMostUnrolledTurnsOverLocals = 256;
constexpr int64_t kMostLanes = 16;

/// A type that holds the number of iterations.
DataType counting_type(const Nest& nest) {
  double count = 1;
  for (const For* loop : nest.loops) {
    if (loop->var.type() != kInt32) return kInt64;
    count *= static_cast<double>(as_int(loop->extent).value_or(1));
  }
  return count > INT32_MAX - kMostBlockThreads ? kInt64 : kInt32;
}

Stmt take_turns(const Nest& nest, Context& context) {
  const Team team = context.team(nest.group());
  nest.require_agreement(nest.group(), context);
  const For& last = *nest.loops.back();
  const int64_t lanes =
      std::gcd(nest.most_lanes(context), context.analyzer().known_factor(context.resolved(last.extent)));
  const Var turn("turn", counting_type(nest));
  const Var lane(last.var.name(), turn.type());
  const Expr position = turn * team.size + team.rank;

  VarMap<Expr> values;
  Expr count = constant(turn.type(), 1);
  for (const For* loop : std::views::reverse(nest.loops)) {
    const Expr extent = maximum(floor_div(cast(turn.type(), loop->extent), loop == &last ? lanes : 1), 0);
    const Expr steps = floor_div(position, count);
    const Expr value = loop == nest.loops.front() ? steps : floor_mod(steps, extent);
    values[loop->var] = cast(loop->var.type(), loop == &last ? value * lanes + lane : value);
    count = count * extent;
    if (is_constant(count, 0)) return no_op();
  }
  Stmt body = For{lane, constant(lane.type(), lanes), substitute(nest.body, values), LoopKind::vectorized};
  if (!context.is_multiple(count, team.size)) body = If{lt(position, count), body};

  bool has_locals = false;
  nest.for_each_access([&](const Buffer& buffer, const auto&, bool) { has_locals |= buffer->scope == Scope::local; });
  const Expr turns = cast(turn.type(), tiles_of(count, team.size));
  const bool is_short =
      as_int(turns).value_or(INT64_MAX) <= (has_locals ? kMostUnrolledTurnsOverLocals : kMostUnrolledTurns);
  return For{turn, turns, body, is_short ? LoopKind::unrolled : LoopKind::serial};
}

}  // namespace

Nest::Nest(const For& outer) : loops{&outer} {
  VarSet vars{outer.var};
  while (const auto* inner = loops.back()->body.as<For>()) {
    if (inner->kind != LoopKind::spread || inner->group != outer.group || uses_any(inner->extent, vars)) break;
    loops.push_back(inner);
    vars.insert(inner->var);
  }
  body = loops.back()->body;
}

void Nest::for_each_access(FunctionRef<void(const Buffer&, const std::vector<Expr>&, bool is_write)> action) const {
  walk(
      body, [&](const Load& load) { action(load.buffer, load.indices, false); },
      [&](const Store& store) { action(store.buffer, store.indices, true); });
}

int64_t Nest::most_lanes(Context& context) const {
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

void Nest::require_agreement(ThreadGroup among, Context& context) const {
  for (const For* loop : loops) context.require_uniform(loop->extent, among);
  for_each_access([&](const Buffer& buffer, const std::vector<Expr>& indices, bool) {
    // Any other access may be to what each thread keeps for itself, as `Sums[t] += A[i]` is.
    const auto is_swept = [&](const For* loop) {
      return is_constant(loop->extent, 1) || std::ranges::any_of(indices, [&](const Expr& index) {
               const auto linear = context.analyzer().linear_in(context.resolved(index), loop->var);
               return linear && !is_constant(linear->stride, 0);
             });
    };
    if ((buffer->scope == Scope::local && !is_spread(buffer)) || !std::ranges::all_of(loops, is_swept)) return;
    for (const Expr& index : indices) context.require_uniform(index, among);
  });
}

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

  bool uses_registers = false;
  nest.for_each_access([&](const Buffer& buffer, const auto&, bool) { uses_registers |= is_spread(buffer); });
  return uses_registers ? run_in_owners(nest, context) : take_turns(nest, context);
}

}  // namespace treadle::tiles
