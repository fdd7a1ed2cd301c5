#include "lower/threads.h"

#include "arith/dependents.h"
#include "ir/all_reduce.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

class NestRewriter : public Rewriter {
 public:
  explicit NestRewriter(FunctionRef<Stmt(const Stmt&)> change) : change_(change) {}

 private:
  Expr rewrite(const Expr& expr) override { return expr; }
  Stmt rewrite(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    if (loop && loop->is_launched()) return change_(stmt);
    return stmt.as<Launch>() ? stmt : rewrite_children(stmt);
  }

  FunctionRef<Stmt(const Stmt&)> change_;
};

bool has_barrier(const Stmt& root) {
  bool found = false;
  walk(root, [&](const Call& call) {
    found |= call.intrinsic == Intrinsic::cta_sync || call.intrinsic == Intrinsic::all_reduce;
  });
  return found;
}

VarSet thread_variables(const Launch& launch) {
  VarSet variables;
  for (const ThreadIndex& index : launch.indices) {
    if (is_thread_axis(index.axis) && !is_constant(index.extent, 1)) variables.insert(index.var);
  }
  return variables;
}

class GuardSinker {
 public:
  GuardSinker(const Launch& launch, std::string_view need)
      : dependents_(launch.body, thread_variables(launch), true), need_(need) {}

  /// `stmt` for the threads in which `guard` holds, and its barriers for all of them.
  Stmt sink(const Expr& guard, const Stmt& stmt) {
    if (!stmt || is_block_barrier(stmt)) return stmt;
    const SiteScope here(stmt.site());
    if (std::optional<AllReduce> all = AllReduce::from(stmt)) {
      if (!guard) return stmt;
      // The other threads have not set their totals, and a reducer may branch on them.
      std::vector<Stmt> blanks;
      for (const Load& total : all->totals)
        blanks.emplace_back(Store{total.buffer, total.indices, constant(total.buffer->type, 0)});
      all->condition = if_then_else(guard, all->condition, boolean(false));
      return sequence({guarded(negation(guard), sequence(blanks)), all->statement()});
    }
    if (!has_barrier(stmt)) {
      if (jumps_out(stmt) && (guard || dependents_.affect_jumps(stmt)))
        throw diverges("only some threads jump past it");
      return guarded(guard, stmt);
    }
    return with_stack_room([&] { return match(stmt, [&](const auto& node) { return sink_into(guard, node); }); });
  }

 private:
  ProgramError diverges(std::string_view reason) const {
    return ProgramError("{}, but {}", need_, reason)
        .help("make this the same for every thread, and guard the statements inside it instead");
  }

  bool varies(const Expr& expr) const { return dependents_.affect(expr) || uses_any(expr, named_); }

  static Expr only_if(const Expr& guard, const Expr& value) {
    return guard && !is_speculatable(value) ? if_then_else(guard, value, constant(value.type(), 0)) : value;
  }

  [[noreturn]] Stmt sink_into(const Expr& /*guard*/, const auto& /*leaf*/) {
    throw diverges("it is part of an expression");
  }

  Stmt sink_into(const Expr& guard, Seq seq) {
    for (Stmt& member : seq.body) member = sink(guard, member);
    return sequence(seq.body);
  }

  Stmt sink_into(const Expr& guard, const Allocate& node) { return Allocate{node.buffer, sink(guard, node.body)}; }
  Stmt sink_into(const Expr& guard, const View& node) { return View{node.buffer, sink(guard, node.body)}; }

  Stmt sink_into(const Expr& guard, const Let& let) {
    const Expr value = only_if(guard, let.value);
    if (varies(value)) named_.insert(let.var);
    return Let{let.var, value, sink(guard, let.body)};
  }

  Stmt sink_into(const Expr& guard, const If& branch) {
    const Expr condition = only_if(guard, branch.condition);
    if (!varies(condition)) return If{condition, sink(guard, branch.then), sink(guard, branch.otherwise)};
    const Var named("taken", kBool);
    named_.insert(named);
    const Expr taken = condition.effect() == Effect::none ? condition : named;
    const Stmt sides =
        sequence({sink(both(guard, taken), branch.then), sink(both(guard, negation(taken)), branch.otherwise)});
    return taken.same_as(named) ? Let{named, condition, sides} : sides;
  }

  Stmt sink_into(const Expr& guard, For loop) {
    if (varies(only_if(guard, loop.extent))) throw diverges("they run this loop different numbers of times");
    loop.body = sink(guard, loop.body);
    return loop;
  }

  Stmt sink_into(const Expr& guard, const While& loop) {
    if (guard || varies(loop.condition)) throw diverges("they may run this loop different numbers of times");
    return While{loop.condition, sink(guard, loop.body)};
  }

  Dependents dependents_;
  std::string_view need_;
  VarSet named_;  // the lets that differ among the threads because of what is done here
};

}  // namespace

Stmt block_barrier() { return Evaluate{call(Intrinsic::cta_sync)}; }

bool is_block_barrier(const Stmt& stmt) {
  const auto* evaluate = stmt.as<Evaluate>();
  const auto* call = evaluate ? evaluate->value.as<Call>() : nullptr;
  return call && call->intrinsic == Intrinsic::cta_sync;
}

Function rewrite_thread_nests(const Function& function, FunctionRef<Stmt(const Stmt&)> change) {
  return NestRewriter(change)(function);
}

Stmt make_barriers_uniform(const Launch& launch, std::string_view need) {
  Launch result = launch;
  if (has_barrier(launch.body)) result.body = GuardSinker(launch, need).sink({}, launch.body);
  return result;
}

}  // namespace treadle
