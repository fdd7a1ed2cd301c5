#include "rules/cpu/vectors.h"

#include <bit>
#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

using ExprSet = std::unordered_set<Expr, ByStructure, ByStructure>;

bool guards_load(const Select& choice) {
  return choice.is_lazy && std::max(choice.then.effect(), choice.otherwise.effect()) != Effect::none;
}

/// `vectors`, with `change` applied to each select that guards a load in a vectorized loop.
Stmt rewrite_guards(const Stmt& vectors, FunctionRef<Expr(const Select&, const For&)> change) {
  return rewrite(vectors, [&](const For& loop) -> std::optional<Stmt> {
    if (loop.kind != LoopKind::vectorized) return std::nullopt;
    For result = loop;
    result.body = rewrite(loop.body, [&](const Select& choice) -> std::optional<Expr> {
      return guards_load(choice) ? std::optional(change(choice, loop)) : std::nullopt;
    });
    return result;
  });
}

/// The operands of the `op`s at the top of `condition`, joined again: those that use `lane`, and the others.
std::pair<Expr, Expr> split_terms(const Expr& condition, BinaryOp op, const Var& lane) {
  Expr varying;
  Expr uniform;
  for (std::vector<Expr> pending = {condition}; !pending.empty();) {
    const Expr term = pending.back();
    pending.pop_back();
    if (const auto* node = term.as<Binary>(); node && node->op == op) {
      pending.insert(pending.end(), {node->b, node->a});
    } else {
      Expr& side = uses(term, lane) ? varying : uniform;
      side = side ? binary(op, side, term) : term;
    }
  }
  return {varying, uniform};
}

/// Whether `expr` is an ordering whose truth changes at most once as `lane` rises.
bool is_boundary(const Expr& expr, const Var& lane, Analyzer& analyzer) {
  const auto* ordering = expr.as<Binary>();
  if (!ordering || ordering->op < BinaryOp::lt || ordering->op > BinaryOp::ge) return false;
  if (ordering->a.type() != kInt64 || !is_speculatable(expr) || !uses(expr, lane)) return false;
  const auto is_steady = [&](const Expr& side) {
    const std::optional<Linear> linear = analyzer.linear_in(side, lane);
    return linear && as_int(linear->stride) && analyzer.bounds(side).fits(int_type(63));
  };
  return is_steady(ordering->a) && is_steady(ordering->b);
}

/// Within each block, alternates the lanes in one half of `a` with those in that half of `b`. It is one instruction.
Expr zip(const Expr& a, const Expr& b, int half) {
  const int lanes = a.type().lanes;
  const int block = block_lanes(a.type().element());
  std::vector<int> picks;
  for (int lane = 0; lane < lanes; ++lane) {
    picks.push_back(lane % 2 * lanes + lane / block * block + (half * block + lane % block) / 2);
  }
  return Shuffle{{a, b}, picks};
}

/// The interleaved lanes of `rows`, in pieces. What several pieces need is added to `lets`.
std::vector<Expr> interleaved(std::vector<Expr> rows, std::vector<std::pair<Var, Expr>>& lets) {
  const int count = static_cast<int>(rows.size());
  const int lanes = rows[0].type().lanes;
  const int block = block_lanes(rows[0].type().element());
  if (!std::has_single_bit(rows.size()) || count > block || lanes % block != 0) {
    std::vector<int> picks(static_cast<size_t>(count) * lanes);
    for (int lane = 0; lane < count * lanes; ++lane) picks[lane] = lane % count * lanes + lane / count;
    return {Shuffle{rows, picks}};
  }
  // Each round zips the first half of the rows with the second, as a perfect shuffle does a pack of cards.
  for (int joined = 1; joined < count; joined *= 2) {
    std::vector<Expr> zipped;
    for (int row = 0; row < count; ++row) {
      const Expr value = zip(rows[row / 2], rows[row / 2 + count / 2], row % 2);
      zipped.push_back(lets.emplace_back(Var("zipped", value.type()), value).first);
    }
    rows = std::move(zipped);
  }
  std::vector<Expr> pieces;
  for (int first = 0; first < lanes; first += block) {
    std::vector<int> picks(block);
    std::iota(picks.begin(), picks.end(), first);
    for (const Expr& row : rows) pieces.emplace_back(Shuffle{{row}, picks});
  }
  return pieces;
}

}  // namespace

Stmt loop_over(const Var& axis, const Range& range, const Stmt& body, LoopKind kind) {
  const Var step(axis.name(), kInt64);
  return For{step, range.extent, fresh_copy(body, {{axis, range.min + step}}), kind};
}

Stmt in_lanes(const Var& axis, int lanes, const Stmt& body) {
  return loop_over(axis, {axis, int64(lanes)}, body, LoopKind::vectorized);
}

Stmt in_steps(const Var& axis, int lanes, const Expr& first, const Expr& count, const Stmt& body) {
  const Var step(axis.name() + "_step", kInt64);
  return For{step, count, fresh_copy(body, {{axis, first + step * lanes}})};
}

Stmt cover(const Var& axis, const Range& range, int lanes, const Stmt& body, Analyzer& analyzer) {
  if (lanes == 1) return loop_over(axis, range, body);
  bool has_loops = false;  // then guards may differ from one iteration to the next
  walk(body, [&](const For&) { has_loops = true; });
  const auto vector = [&](int width) {
    const Stmt masked = in_lanes(axis, width, body);
    return has_loops ? branch_on_uniform_guards(masked) : without_masks(masked, masked, analyzer);
  };
  const Expr left = analyzer.simplify(floor_mod(range.extent, lanes));
  const Expr last = range.min + range.extent - left;
  const std::optional<int64_t> known = as_int(left);
  return sequence({in_steps(axis, lanes, range.min, floor_div(range.extent, lanes), vector(lanes)),
                   !known       ? loop_over(axis, {last, left}, body)
                   : *known > 0 ? fresh_copy(vector(static_cast<int>(*known)), {{axis, last}})
                                : Stmt()});
}

bool has_guarded_loads(const Stmt& stmt, const Var& axis) {
  bool found = false;
  walk(stmt, [&](const Select& choice) { found = found || (guards_load(choice) && uses(choice.condition, axis)); });
  return found;
}

Stmt branch_on_uniform_guards(const Stmt& vectors) {
  return rewrite_guards(vectors, [](const Select& choice, const For& loop) -> Expr {
    const auto* top = choice.condition.as<Binary>();
    if (!top || (top->op != BinaryOp::logical_and && top->op != BinaryOp::logical_or)) return choice;
    const bool needs_all = top->op == BinaryOp::logical_and;
    const Expr& repeated = needs_all ? choice.otherwise : choice.then;
    const auto [varying, uniform] = split_terms(choice.condition, top->op, loop.var);
    if (!varying || !uniform || repeated.effect() != Effect::none) return choice;
    const Expr by_lane = if_then_else(varying, choice.then, choice.otherwise);
    return needs_all ? if_then_else(uniform, by_lane, repeated) : if_then_else(uniform, repeated, by_lane);
  });
}

Stmt without_masks(const Stmt& vectors, const Stmt& at_edges, Analyzer& analyzer) {
  ExprSet tested;
  Expr lanes_agree;
  const Stmt unmasked = rewrite_guards(vectors, [&](const Select& choice, const For& loop) {
    analyzer.bind_range(loop.var, loop.extent);
    const Expr condition = rewrite(choice.condition, [&](const Expr& expr) -> std::optional<Expr> {
      if (!is_boundary(expr, loop.var, analyzer)) return std::nullopt;
      const Expr first = substitute(expr, {{loop.var, int64(0)}});
      const Expr last = substitute(expr, {{loop.var, loop.extent - 1}});
      if (tested.insert(first).second) lanes_agree = both(lanes_agree, eq(first, last));
      return first;
    });
    return if_then_else(condition, choice.then, choice.otherwise);
  });
  return lanes_agree ? If{lanes_agree, unmasked, fresh_copy(at_edges)} : vectors;
}

Stmt interleave(const Var& axis, int lanes, const std::vector<Expr>& values,
                FunctionRef<Stmt(const Expr& piece, int position)> store) {
  // A bool is shuffled as the byte that it is in memory.
  const DataType type = values[0].type();
  const DataType moved = type.is_bool() ? uint_type(8) : type;
  // The back end keeps this in registers.
  const Buffer tile(
      {.name = "rows", .type = moved, .shape = {int64(std::ssize(values) * lanes)}, .scope = Scope::local});
  std::vector<Stmt> steps;
  std::vector<Expr> rows;
  for (const Expr& value : values) {
    const Expr start = int64(std::ssize(rows) * lanes);
    const Var lane(axis.name(), kInt64);
    const Store fill{tile, {start + lane}, cast(moved, substitute(value, {{axis, axis + lane}}))};
    steps.emplace_back(For{lane, int64(lanes), fill, LoopKind::vectorized});
    rows.emplace_back(Load{tile, {lanes == 1 ? start : Ramp{start, int64(1), lanes}}});
  }

  std::vector<std::pair<Var, Expr>> lets;
  std::vector<Stmt> stores;
  for (int position = 0; const Expr& piece : interleaved(rows, lets)) {
    stores.push_back(store(cast(type.with_lanes(piece.type().lanes), piece), position));
    position += piece.type().lanes;
  }
  Stmt rest = sequence(stores);
  for (auto let = lets.rbegin(); let != lets.rend(); ++let) rest = Let{let->first, let->second, rest};
  steps.push_back(rest);
  return Allocate{tile, sequence(steps)};
}

}  // namespace treadle
