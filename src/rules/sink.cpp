#include "rules/sink.h"

#include <algorithm>
#include <ranges>

#include "arith/inits.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "schedule/tree.h"
#include "support/stack.h"

namespace treadle {
namespace {

Stmt with_body(const Stmt& stmt, const Stmt& body) {
  return map_children(stmt, [&](const Stmt& /*child*/) { return body; });
}

bool ends_in_return(const Stmt& stmt) {
  const auto* seq = stmt.as<Seq>();
  const auto* jump = (seq && !seq->body.empty() ? seq->body.back() : stmt).as<Jump>();
  return jump && jump->kind == JumpKind::finish;
}

}  // namespace

Stmt sink_lets(const Stmt& nest, size_t depth) {
  const VarSet written = storage_use(nest).written;
  const auto is_written = [&](const Var& storage) { return written.contains(storage); };
  std::vector<Stmt> loops;
  std::vector<Stmt> lets;
  VarSet named;
  size_t sunk = 0;  // how many of the lets are outside the last loop
  for (Stmt next = nest; loops.size() < depth;) {
    if (const auto* loop = next.as<For>(); loop && !uses_any(loop->extent, named)) {
      loops.push_back(next);
      sunk = lets.size();
      next = loop->body;
      continue;
    }
    const auto* let = next.as<Let>();
    if (!let || let->value.effect() == Effect::writes || std::ranges::any_of(storage_use(let->value).read, is_written))
      break;
    lets.push_back(next);
    named.insert(let->var);
    next = let->body;
  }
  if (sunk == 0) return nest;
  lets.resize(sunk);
  Stmt result = loops.back().as<For>()->body;
  for (const Stmt& let : std::views::reverse(lets)) result = with_body(let, result);
  for (const Stmt& loop : std::views::reverse(loops)) result = with_body(loop, result);
  return result;
}

Stmt sink_condition(const If& branch, const Host& host) {
  const Expr& condition = branch.condition;
  if (branch.otherwise) return sequence({If{condition, branch.then}, If{negation(condition), branch.otherwise}});
  // An init could not leave its reduction from under the condition.
  const Stmt then = separate_inits(branch.then);
  if (const auto* inner = then.as<If>(); inner && !inner->otherwise && inner->condition.effect() == Effect::none) {
    return If{both(condition, inner->condition), inner->then};
  }
  if (then.as<For>()) {
    Path path{then};
    while (const auto* loop = path.back().as<For>()) {
      if (!is_speculatable(loop->extent) || !host.can_evaluate(loop->extent)) break;
      path.push_back(loop->body);
    }
    return path.size() > 1 ? replaced(path, If{condition, path.back()}) : Stmt();
  }
  const bool lets_it_in = match(
      then, [](const Seq&) { return true; }, [](const If& node) { return node.condition.effect() == Effect::none; },
      [](const Let& node) { return is_speculatable(node.value); },
      [](const Allocate& node) { return as_int(element_count(node.buffer->shape)).has_value(); },
      [](const auto&) { return false; });
  return lets_it_in ? map_children(then, [&](const Stmt& child) -> Stmt { return If{condition, child}; }) : Stmt();
}

Stmt without_returns(const Stmt& body) {
  if (!body || !jumps_out(body) || body.as<For>() || body.as<While>()) return body;
  if (body.as<Jump>()) return no_op();
  if (const auto* block = body.as<Block>(); block && block->init) return body;
  const auto* seq = body.as<Seq>();
  if (!seq) return map_children(body, [](const Stmt& child) { return without_returns(child); });

  const auto leaving = std::ranges::find_if(seq->body, jumps_out);
  const Stmt rest = sequence({leaving + 1, seq->body.end()});
  Stmt last = *leaving;
  if (!is_no_op(rest) && !ends_in_return(last)) {
    if (!last.as<If>()) return body;
    If branch = *last.as<If>();
    if (!ends_in_return(branch.then) && !ends_in_return(branch.otherwise)) return body;
    Stmt& staying = ends_in_return(branch.then) ? branch.otherwise : branch.then;
    staying = sequence({staying, rest});
    last = branch;
  }
  return sequence({sequence({seq->body.begin(), leaving}), with_stack_room([&] { return without_returns(last); })});
}

}  // namespace treadle
