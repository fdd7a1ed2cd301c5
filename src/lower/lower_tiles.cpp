// Turns what a group of threads does to a tile into what each thread does. lower/tiles has a file for each operation.
//
//   for i in spread(64, "warp"):               for i in vectorized(2):
//     S[i] = A[i]                       =>       S[lane * 2 + i] = A[lane * 2 + i]
//   gemm(D, S, ...)                            wgmma(&D[0], descriptor(&S[0]), ...)
//
// Leaves the layouts of memory to `apply_layouts`, and adds no barrier.

#include <algorithm>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/passes.h"
#include "lower/tiles/footprint.h"
#include "lower/tiles/operations.h"
#include "support/stack.h"

namespace treadle {
namespace {

bool has_tiles(const Stmt& root) {
  bool found = false;
  walk(
      root, [&](const For& loop) { found |= loop.kind == LoopKind::spread; },
      [&](const Call& call) {
        found |= call.intrinsic >= Intrinsic::tile_region && call.intrinsic <= Intrinsic::tile_gemm_wait;
      });
  return found;
}

/// The buffers that threads write themselves, and not through TMA.
BufferSet stored_by_threads(const Stmt& root) {
  BufferSet stored;
  walk(
      root, [&](const Store& store) { stored.insert(store.buffer); },
      [&](const Expr& expr) {
        const auto* call = expr.as<Call>();
        if (!call) return;
        const Intrinsic id = call->intrinsic;
        if (id == Intrinsic::cp_async || id == Intrinsic::stmatrix || copied_bytes(id) != 0 || atomic_target(expr)) {
          stored.insert(pointed_at(call->operands[0])->buffer);
        }
      });
  return stored;
}

/// The condition under which a thread takes none of these kinds of jump out of `stmt`. Nothing if it has none.
Expr survives(const Stmt& stmt, std::initializer_list<JumpKind> kinds) {
  if (!stmt) return {};
  const auto unless = [](const Expr& skips, const Expr& stays) { return stays ? either(skips, stays) : Expr(); };
  return with_stack_room([&] {
    return match(
        stmt, [&](const Jump& jump) { return std::ranges::count(kinds, jump.kind) != 0 ? boolean(false) : Expr(); },
        [&](const If& branch) {
          return both(unless(negation(branch.condition), survives(branch.then, kinds)),
                      unless(branch.condition, survives(branch.otherwise, kinds)));
        },
        [&](const Seq& seq) {
          Expr stays;
          for (const Stmt& member : seq.body) stays = both(stays, survives(member, kinds));
          return stays;
        },
        [&](const Let& let) {
          const Expr stays = survives(let.body, kinds);
          return stays ? substitute(stays, {{let.var, let.value}}) : stays;
        },
        [&](const For& loop) { return unless(le(loop.extent, 0), survives(loop.body, {JumpKind::finish})); },
        [&](const While& loop) { return unless(negation(loop.condition), survives(loop.body, {JumpKind::finish})); },
        [&](const auto& node) {
          if constexpr (requires { node.body; }) return survives(node.body, kinds);
          return Expr();
        });
  });
}

class TileLowerer : public Rewriter {
 public:
  TileLowerer(const Function& function, const Target& target)
      : context_(function, target), stored_(stored_by_threads(function.body)) {}

  Stmt lower(const Stmt& root) {
    return treadle::rewrite((*this)(root), [&](const Evaluate& evaluate) -> std::optional<Stmt> {
      const auto* wait = evaluate.value.as<Call>();
      if (!wait || wait->intrinsic != Intrinsic::tile_gemm_wait) return std::nullopt;
      // A product that ends at once commits no group, so the groups could not be counted if there were both kinds.
      const Expr pending = has_prompt_products_ ? constant(kInt32, 0) : wait->operands[0];
      return has_pending_products_ ? Evaluate{call(Intrinsic::wgmma_wait, {pending})} : no_op();
    });
  }

 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    context_.enter(stmt);
    const size_t outer_guards = context_.guards.size();
    const Stmt result = match(
        stmt,
        [&](const For& loop) {
          if (loop.kind == LoopKind::spread) return lower_spread(loop, context_);
          enter_loop(lt(loop.var, loop.extent), loop.body);
          return rewrite_children(stmt);
        },
        [&](const While& loop) {
          enter_loop(loop.condition, loop.body);
          return rewrite_children(stmt);
        },
        [&](const Evaluate& evaluate) {
          return evaluate.value.as<Call>() ? lower_call(*evaluate.value.as<Call>(), stmt) : stmt;
        },
        [&](const If& branch) -> Stmt {
          return If{branch.condition, under(branch.condition, branch.then),
                    under(negation(branch.condition), branch.otherwise)};
        },
        [&](Seq seq) {
          for (Stmt& member : seq.body) {
            const Expr condition =
                &member == &seq.body.back()
                    ? Expr()
                    : survives(member, {JumpKind::break_loop, JumpKind::continue_loop, JumpKind::finish});
            member = (*this)(member);
            if (condition) context_.guards.push_back(condition);
          }
          return sequence(seq.body);
        },
        [&](const auto&) { return rewrite_children(stmt); });
    context_.guards.resize(outer_guards);
    if (stmt.as<Launch>()) context_.leave_kernel();
    return result;
  }

  void enter_loop(const Expr& condition, const Stmt& body) {
    context_.guards.push_back(condition);
    const Expr stays = survives(body, {JumpKind::break_loop, JumpKind::finish});
    if (stays) context_.guards.push_back(either(Var("is_first_turn", kBool), stays));
  }

  Stmt under(const Expr& condition, const Stmt& side) {
    const auto assumed = context_.analyzer().assume(context_.resolved(condition));
    context_.guards.push_back(condition);
    Stmt result = (*this)(side);
    context_.guards.pop_back();
    return result;
  }

  Stmt lower_call(const Call& call, const Stmt& stmt) {
    if (call.intrinsic == Intrinsic::tile_copy) return lower_bulk_copy(call, context_);
    if (call.intrinsic != Intrinsic::tile_gemm) return stmt;
    const auto is_stored = [&](const Expr& region) {
      const Buffer& buffer = pointed_at(region)->buffer;
      return is_shared(buffer->scope) &&
             std::ranges::any_of(stored_, [&](const Buffer& other) { return may_overlap(buffer, other); });
    };
    Stmt result = lower_product(call, is_stored(call.operands[2]) || is_stored(call.operands[3]), context_);
    if (constant_operand(call, 7) != 0)
      (calls(result, Intrinsic::wgmma) ? has_pending_products_ : has_prompt_products_) = true;
    return result;
  }

  bool may_overlap(const Buffer& a, const Buffer& b) {
    const auto ends_before = [&](const Buffer& first, const Buffer& second) {
      const auto start = [](const Buffer& buffer) { return buffer->offset ? cast(kInt64, buffer->offset) : int64(0); };
      const Expr end = start(first) + tiles::plain_view(first)->shape[0];
      return context_.analyzer().can_prove(le(end * first->type.bytes(), start(second) * second->type.bytes()));
    };
    return a->data == b->data && !ends_before(a, b) && !ends_before(b, a);
  }

  tiles::Context context_;
  BufferSet stored_;
  bool has_pending_products_ = false;
  bool has_prompt_products_ = false;
};

}  // namespace

Function lower_tiles(const Function& function, const Target& target) {
  if (!has_tiles(function.body)) return function;
  Function result = function;
  result.body = TileLowerer(function, target).lower(function.body);
  return result;
}

}  // namespace treadle
