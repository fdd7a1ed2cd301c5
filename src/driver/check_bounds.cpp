#include "driver/check_bounds.h"

#include <algorithm>

#include "arith/accesses.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

/// Whether the access is made at every point of a box of loops, which is empty only if the buffer is.
bool is_always_made(const Access& access, Analyzer& analyzer) {
  if (!access.buffer || !access.is_certain || access.guard) return false;
  const VarSet counters = access.loop_variables();
  return std::ranges::all_of(access.loops, [&](const LoopRange& loop) {
    if (!loop.extent || uses_any(loop.extent, counters)) return false;
    if (const auto trips = as_int(loop.extent)) return *trips > 0;
    const auto is_extent = [&](const Expr& extent) { return analyzer.can_prove_equal(extent, loop.extent); };
    return std::ranges::any_of(access.buffer->shape, is_extent);
  });
}

/// The least and the greatest value that `index` really takes, if it is affine in the loops.
std::optional<Interval> extremes(Expr index, const std::vector<LoopRange>& loops, Analyzer& analyzer) {
  if (!index || (index.type() != kInt32 && index.type() != kInt64)) return std::nullopt;
  Interval moves{int64(0), int64(0)};
  for (const LoopRange& loop : loops) {
    const std::optional<Linear> linear = analyzer.linear_in(index, loop.var);
    if (!linear || !as_int(linear->stride)) return std::nullopt;
    Expr& end = as_int(linear->stride) < 0 ? moves.min : moves.max;
    end = end + cast(kInt64, linear->stride) * (cast(kInt64, loop.extent) - 1);
    index = linear->base;
  }
  return Interval{cast(kInt64, index) + moves.min, cast(kInt64, index) + moves.max};
}

void check_axis(const Access& access, size_t axis, Analyzer& analyzer) {
  const std::optional<Interval> reached = extremes(access.indices[axis], access.loops, analyzer);
  if (!reached) return;
  const Expr& extent = access.buffer->shape[axis];
  const bool is_negative = analyzer.can_prove(lt(reached->min, 0));
  if (!is_negative && !analyzer.can_prove(ge(reached->max, cast(kInt64, extent)))) return;

  const auto text = [&](const Expr& expr) {
    const Expr simple = analyzer.simplify(expr);
    if (const auto value = as_int(simple)) return std::to_string(*value);
    return to_string(analyzer.can_prove_equal(simple, extent) ? extent : simple);
  };
  throw ProgramError(access.path.back()->site(),
                     "`{}` is {} out of bounds: the index on axis {} reaches {}, but the extent is {}", access.buffer,
                     access.is_write ? "written" : "read", axis, text(is_negative ? reached->min : reached->max),
                     text(extent))
      .help("{}shorten the loop, or guard the access with `if` or `if_then_else`",
            is_negative ? "a negative index does not count from the end; " : "");
}

}  // namespace

void check_bounds(const Function& function) {
  bool may_end_early = false;
  walk(
      function.body, [&](const Assert&) { may_end_early = true; },
      [&](const Jump& jump) { may_end_early |= jump.kind == JumpKind::finish; });
  if (may_end_early) return;

  Analyzer analyzer(function, Arithmetic::indices);
  for (const Access& access : accesses_in(function.body, analyzer)) {
    if (!is_always_made(access, analyzer)) continue;
    for (size_t axis = 0; axis < access.indices.size(); ++axis) check_axis(access, axis, analyzer);
  }
}

}  // namespace treadle
