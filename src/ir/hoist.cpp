#include "ir/hoist.h"

#include <utility>

#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// A read that nested selects share in other ways is repeated on each side, which can double the work at every level.
constexpr int kMostSides = 4 * kMaxExprDepth;

/// Calls `enter` on the parts of `expr` that read memory whenever it is evaluated. It says whether to look inside.
void for_each_certain_read(const Expr& expr, FunctionRef<bool(const Expr&)> enter) {
  if (expr.effect() != Effect::reads || !enter(expr)) return;
  const auto descend = [&](const Expr& operand) { with_stack_room([&] { for_each_certain_read(operand, enter); }); };
  if (const auto* choice = expr.as<Select>(); choice && choice->is_lazy) {
    descend(choice->condition);
  } else {
    for_each_operand(expr, descend);
  }
}

}  // namespace

Var Hoister::let(std::string name, const Expr& value, const Expr& guard) {
  const Var var(std::move(name), value.type());
  current_.lets.emplace_back(var, guard ? if_then_else(guard, value, constant(value.type(), 0)) : value);
  return var;
}

Expr Hoister::current_guard() {
  std::vector<Side>& sides = current_.sides;
  auto side = sides.end();
  while (side != sides.begin() && !std::prev(side)->guard) --side;
  Expr guard = side == sides.begin() ? Expr() : std::prev(side)->guard;
  for (; side != sides.end(); ++side) {
    Expr& condition = *side->condition;
    if (!condition.as<Variable>()) condition = let("condition", condition, is_speculatable(condition) ? Expr() : guard);
    const Expr taken = side->outcome ? condition : negation(condition);
    guard = side->guard = guard ? let("taken", both(guard, taken), {}) : taken;
  }
  return guard;
}

Var Hoister::hoist(std::string name, const Expr& value) {
  const bool needs_guard = !current_.sides.empty() && !is_speculatable(value);
  return let(std::move(name), value, needs_guard ? current_guard() : Expr());
}

void Hoister::on_side(Expr& condition, bool outcome, FunctionRef<void()> work) {
  if (++current_.sides_entered > kMostSides) {
    throw ProgramError("too many nested `if_then_else` share their loads")
        .help("store the shared values in variables first");
  }
  current_.sides.push_back({&condition, outcome});
  work();
  for (const Expr& key : current_.sides.back().computed) current_.results.erase(key);
  current_.sides.pop_back();
}

void Hoister::rewrite_shared_reads(const Select& choice) {
  std::unordered_set<Expr, ByValue, ByValue> in_then;
  std::unordered_set<Expr, ByValue, ByValue> in_otherwise;
  for_each_certain_read(
      choice.then, [&](const Expr& read) { return !current_.results.contains(read) && in_then.insert(read).second; });
  if (in_then.empty()) return;
  for_each_certain_read(choice.otherwise, [&](const Expr& read) {
    if (in_then.contains(read)) rewrite_apart(read);
    return !current_.results.contains(read) && in_otherwise.insert(read).second;
  });
}

Expr Hoister::rewrite_operands(const Expr& expr) {
  const auto* choice = expr.as<Select>();
  if (!choice || !choice->is_lazy) return rewrite_children(expr);
  Select result = *choice;
  result.condition = (*this)(choice->condition);
  rewrite_shared_reads(*choice);
  on_side(result.condition, true, [&] { result.then = rewrite_apart(choice->then); });
  on_side(result.condition, false, [&] { result.otherwise = rewrite_apart(choice->otherwise); });
  return result;
}

std::vector<Expr> Hoister::once(const Expr& expr, bool is_unconditional, FunctionRef<std::vector<Expr>()> compute) {
  if (const auto known = current_.results.find(expr); known != current_.results.end()) return known->second;
  std::vector<Expr> result = with_stack_room(compute);
  if (!is_unconditional && !current_.sides.empty()) current_.sides.back().computed.push_back(expr);
  current_.results.emplace(expr, result);
  return result;
}

Stmt Hoister::take_lets_around(Stmt body) {
  for (; !current_.lets.empty(); current_.lets.pop_back()) {
    body = Let{current_.lets.back().first, current_.lets.back().second, body};
  }
  return body;
}

// The condition is evaluated before each iteration, so what is hoisted from it goes inside the loop.
Stmt Hoister::rewrite_while(const While& loop) {
  const Expr condition = (*this)(loop.condition);
  const Stmt body = (*this)(loop.body);
  if (current_.lets.empty()) return While{condition, body};
  const Stmt exit = guarded(negation(condition), Jump{JumpKind::break_loop});
  return While{boolean(true), take_lets_around(sequence({exit, body}))};
}

Stmt Hoister::rewrite_statement(const Stmt& stmt) {
  const auto* loop = stmt.as<While>();
  return loop ? rewrite_while(*loop) : rewrite_children(stmt);
}

Stmt Hoister::rewrite(const Stmt& stmt) {
  Statement outer = std::exchange(current_, {});
  Stmt result = take_lets_around(rewrite_statement(stmt));
  current_ = std::move(outer);
  return result;
}

}  // namespace treadle
