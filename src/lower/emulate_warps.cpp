// On a target without shuffles, a warp is any 32 neighbouring threads, and its whole block keeps in step with it.
//
//                                       lanes[thread] = x
//   y = warp_shuffle_xor(x, 4)    =>    cta_sync()
//                                       y = lanes[thread ^ 4]
//                                       cta_sync()
//
// Needs: launches, and each shuffle the whole value of its statement, but for a guard.

#include <algorithm>
#include <utility>

#include "ir/bits.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "ir/tensor_operand.h"
#include "ir/warp_calls.h"
#include "lower/passes.h"
#include "lower/threads.h"

namespace treadle {
namespace {

bool is_shuffle(const Call& call) {
  return call.intrinsic >= Intrinsic::warp_shuffle && call.intrinsic <= Intrinsic::warp_shuffle_xor;
}

/// `value`, with `change` applied to the shuffle in it, if there is one.
Expr with_shuffle(const Expr& value, FunctionRef<Expr(const Call&)> change) {
  if (value.effect() != Effect::writes) return value;
  return rewrite(value,
                 [&](const Call& call) { return is_shuffle(call) ? std::optional(change(call)) : std::nullopt; });
}

/// The thread whose value `thread` gets.
Expr source_of(const Call& shuffle, const Expr& thread) {
  const Expr selector = cast(kInt64, shuffle.operands[2]) & (kWarpLanes - 1);
  const Expr width = cast(kInt64, shuffle.operands[3]);
  const Expr lane = floor_mod(thread, width);
  switch (shuffle.intrinsic) {
    case Intrinsic::warp_shuffle_up: return select(ge(lane, selector), thread - selector, thread);
    case Intrinsic::warp_shuffle_down: return select(lt(lane + selector, width), thread + selector, thread);
    case Intrinsic::warp_shuffle: return thread - lane + floor_mod(selector, width);
    default: break;
  }
  const Expr partner = binary(BinaryOp::bit_xor, thread, selector);
  return select(lt(partner, thread - lane + width), partner, thread);
}

/// Gives `active_lanes` a value, which is right only for the masks of shuffles. Those have gone from `body`, so a value
/// that gets beyond a thread's own variables is refused.
Stmt without_active_lanes(const Stmt& body, const Target& target) {
  if (!calls(body, Intrinsic::active_lanes)) return body;
  VarSet holders;
  const auto has_mask = [&](const auto& root) {
    bool found = false;
    walk(
        root, [&](const Call& call) { found |= call.intrinsic == Intrinsic::active_lanes; },
        [&](const Var& var) { found |= holders.contains(var); },
        [&](const Load& load) { found |= holders.contains(load.buffer->data); },
        [&](const AddressOf& address) { found |= holders.contains(address.buffer->data); });
    return found;
  };
  for (size_t count = SIZE_MAX; std::exchange(count, holders.size()) != holders.size();) {
    walk(
        body,
        [&](const Let& let) {
          if (!atomic_target(let.value) && has_mask(let.value)) holders.insert(let.var);
        },
        [&](const Store& store) {
          if (store.buffer->scope == Scope::local && has_mask(store.value)) holders.insert(store.buffer->data);
        });
  }
  const Stmt rest = rewrite(
      body, [&](const Let& let) { return holders.contains(let.var) ? std::optional(let.body) : std::nullopt; },
      [&](const Store& store) { return holders.contains(store.buffer->data) ? std::optional(no_op()) : std::nullopt; });
  return rewrite(body, [&, is_seen = has_mask(rest)](const Expr& expr) -> std::optional<Expr> {
    if (!is_call_of(expr, Intrinsic::active_lanes)) return std::nullopt;
    if (!is_seen) return max_value(expr.type());
    throw ProgramError(expr.site(), "target `{}` has no `{}`, except as the mask of a shuffle", target.kind,
                       Intrinsic::active_lanes)
        .help("work the lanes out from the threads' indices");
  });
}

class WarpEmulator : public Rewriter {
 public:
  Stmt emulate(Launch launch, const Target& target) {
    for (const ThreadIndex& index : launch.indices) {
      if (!is_thread_axis(index.axis)) continue;
      thread_ = thread_ + cast(kInt64, index.var) * threads_;
      threads_ = threads_ * cast(kInt64, index.extent);
    }
    launch.body = without_active_lanes((*this)(launch.body), target);
    if (!has_barriers_) return launch;
    for (const Buffer& lanes : exchanges_) launch.body = Allocate{lanes, launch.body};
    return make_barriers_uniform(
        launch, fmt::format("target `{}` has no shuffles, so a whole block must meet where a warp would", target.kind));
  }

 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& original) override {
    Stmt stmt = rewrite_children(original);
    if (const auto* evaluate = stmt.as<Evaluate>()) {
      if (is_call_of(evaluate->value, Intrinsic::warp_sync)) return barrier();
      return Evaluate{with_shuffle(evaluate->value, [](const Call& unused) { return unused.operands[1]; })};
    }
    const auto* let = stmt.as<Let>();
    if (!let) return stmt;
    const Expr given = with_shuffle(let->value, [](const Call& shuffle) { return shuffle.operands[1]; });
    if (given.same_as(let->value)) return stmt;
    const Buffer lanes = exchange_for(given.type());
    const Expr taken =
        with_shuffle(let->value, [&](const Call& shuffle) { return Load{lanes, {source_of(shuffle, thread_)}}; });
    return sequence(
        {Store{lanes, {thread_}, given}, barrier(), Let{let->var, taken, sequence({barrier(), let->body})}});
  }

  Stmt barrier() {
    has_barriers_ = true;
    return block_barrier();
  }

  Buffer exchange_for(DataType type) {
    const auto found = std::ranges::find(exchanges_, type, [](const Buffer& lanes) { return lanes->type; });
    if (found != exchanges_.end()) return *found;
    return exchanges_.emplace_back(BufferInfo{.name = "lanes",
                                              .type = type,
                                              .shape = {tiles_of(threads_, kWarpLanes) * kWarpLanes},
                                              .scope = Scope::shared,
                                              .alignment = 16});
  }

  Expr thread_ = int64(0);
  Expr threads_ = int64(1);
  std::vector<Buffer> exchanges_;
  bool has_barriers_ = false;
};

}  // namespace

Function emulate_warps(const Function& function, const Target& target) {
  if (target.has_shuffles) return function;
  Function result = function;
  result.body = rewrite(function.body, [&](const Launch& launch) -> std::optional<Stmt> {
    return WarpEmulator().emulate(launch, target);
  });
  return result;
}

}  // namespace treadle
