// The proof is by counting. If a write never touches an element twice, and runs as many times as the box around it has
// elements, then it fills that box. This needs no inverse of its indices, however their loops were split and fused.

#include "arith/coverage.h"

#include <algorithm>

#include "arith/dependence.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

/// Variables that together take `count` different values.
struct Group {
  VarSet vars;
  Expr count;
};

class Sweep {
 public:
  Sweep(const Access& write, const VarSet& swept, Analyzer& analyzer)
      : write_(write), swept_(swept), analyzer_(analyzer) {}

  /// The condition under which the write stores the element at `indices`, if that is in the buffer. Nothing if unknown.
  Expr stores(const std::vector<Expr>& indices) {
    Expr condition = boolean(true);
    for (const LoopRange& loop : write_.loops) {
      if (!swept_.contains(loop.var)) continue;
      if (!loop.extent || uses_any(loop.extent, swept_)) return {};
      groups_.push_back({{loop.var}, cast(kInt64, loop.extent)});
    }
    std::vector<Expr> tails;
    for (const Expr& part : conjuncts(write_.guard)) {
      if (!uses_any(part, swept_)) {
        condition = both(condition, part);
      } else if (!is_clipping(part)) {
        tails.push_back(part);
      }
    }
    std::ranges::stable_sort(tails, {}, [&](const Expr& tail) { return swept_in({tail}).size(); });
    if (!std::ranges::all_of(tails, [&](const Expr& tail) { return cut_tail(tail); })) return {};

    const Group all = take_group(swept_in(write_.indices));
    for (const Group& unused : groups_) condition = both(condition, gt(unused.count, 0));
    Expr volume = int64(1);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const std::optional<Range> range = range_of(write_.indices[axis]);
      if (!range) return {};
      volume = volume * cast(kInt64, range->extent);
      const Expr end = range->min + range->extent;
      if (is_constant(range->min, 0) && analyzer_.can_prove(ge(end, write_.buffer->shape[axis]))) continue;
      if (!indices[axis]) return {};
      condition = both(condition, both(le(range->min, indices[axis]), lt(indices[axis], end)));
    }
    return analyzer_.can_prove_equal(volume, all.count) && is_one_to_one(write_.indices, all.vars) ? condition : Expr();
  }

 private:
  VarSet swept_in(const std::vector<Expr>& exprs) {
    VarSet found;
    for (const Expr& expr : exprs) found.merge(variables_in(expr));
    std::erase_if(found, [&](const Var& var) { return !swept_.contains(var); });
    return found;
  }

  /// Whether `part` only keeps the write inside the buffer.
  bool is_clipping(const Expr& part) {
    const Expr simple = analyzer_.simplify(part);
    for (size_t axis = 0; axis < write_.indices.size(); ++axis) {
      for (const Expr& bound : conjuncts(is_in_bounds(write_.buffer, axis, write_.indices[axis]))) {
        if (identical(simple, analyzer_.simplify(bound))) return true;
      }
    }
    return is_true(simple);
  }

  /// Removes the groups that hold any of `vars`, and joins them.
  Group take_group(const VarSet& vars) {
    Group joined{{}, int64(1)};
    std::erase_if(groups_, [&](const Group& group) {
      if (std::ranges::none_of(group.vars, [&](const Var& var) { return vars.contains(var); })) return false;
      joined.vars.insert(group.vars.begin(), group.vars.end());
      joined.count = joined.count * group.count;
      return true;
    });
    return joined;
  }

  /// Accounts for a guard `position < limit` from a split, where `position` numbers the iterations of some loops.
  bool cut_tail(const Expr& tail) {
    const auto* test = tail.as<Binary>();
    if (!test || test->op != BinaryOp::lt || uses_any(test->b, swept_)) return false;
    Group group = take_group(swept_in({test->a}));
    const std::optional<Range> range = range_of(test->a);
    const bool is_numbering = range && is_constant(range->min, 0) &&
                              analyzer_.can_prove_equal(range->extent, group.count) &&
                              is_one_to_one({test->a}, group.vars);
    if (!is_numbering || !analyzer_.can_prove(le(test->b, group.count))) return false;
    groups_.push_back({std::move(group.vars), cast(kInt64, test->b)});
    counted_ = both(counted_, tail);
    return true;
  }

  /// The values of `index` under the guards counted so far.
  std::optional<Range> range_of(const Expr& index) {
    const auto interval = analyzer_.interval_over(index, swept_);
    if (!interval) return std::nullopt;
    const Expr start = analyzer_.simplify(interval->min);
    const Expr extent = analyzer_.simplify(interval->max - start + 1);
    const Expr position = analyzer_.simplify(index - start);
    const Wide last = greatest_under(counted_, position, analyzer_);
    return Range{start,
                 last >= 0 && last + 1 < as_int(extent).value_or(0) ? int64(static_cast<int64_t>(last + 1)) : extent};
  }

  bool is_one_to_one(const std::vector<Expr>& indices, const VarSet& vars) {
    const Access probe{.storage = write_.storage, .buffer = write_.buffer, .indices = indices, .guard = counted_};
    return pinned_variables(probe, probe, vars, analyzer_) == vars;
  }

  const Access& write_;
  const VarSet& swept_;
  Analyzer& analyzer_;
  std::vector<Group> groups_;
  Expr counted_ = boolean(true);
};

}  // namespace

Wide greatest_under(const Expr& guard, Expr position, Analyzer& analyzer) {
  const auto guarded_bound = [&] {
    const auto guarded = analyzer.assume(guard);
    return analyzer.bounds(position).max;
  };
  const Wide plain = guarded_bound();
  for (const Expr& part : conjuncts(guard)) {
    const auto* test = part.as<Binary>();
    if (!test || test->op != BinaryOp::lt || !as_int(test->b) || !test->a.type().is_integer()) continue;
    const Expr used = cast(kInt64, test->a);
    const Expr last = cast(kInt64, test->b) - 1;
    const auto try_adding = [&](const Expr& slack) {
      const Expr bound = analyzer.simplify(cast(kInt64, position) + slack);
      if (analyzer.bounds(bound).max < analyzer.bounds(position).max) position = bound;
    };
    // The guard's slack is not negative, so adding a multiple of it gives a bound. One multiple cancels its loops.
    // Where a fused loop was split, the slack of one of its quotients does.
    for (const Var& var : variables_in(test->a)) {
      const auto stride_in = [&](const Expr& expr) {
        const std::optional<Linear> linear = analyzer.linear_in(expr, var);
        return linear ? as_int(linear->stride).value_or(0) : 0;
      };
      const int64_t unit = stride_in(test->a);
      const int64_t stride = stride_in(position);
      if (unit <= 0) continue;
      std::vector<Expr> divisors;
      if (stride >= unit) try_adding((last - used) * (stride / unit));
      if (stride > 0 && stride < unit) divisors.push_back(int64(unit / stride));
      walk(position, [&](const Binary& node) {
        if (node.op == BinaryOp::floor_div && as_int(node.b) > 0 && uses(node.a, var))
          divisors.push_back(int64(unit) * node.b);
      });
      for (const Expr& divisor : divisors) {
        if (as_int(divisor) > 0) try_adding(floor_div(last, divisor) - floor_div(used, divisor));
      }
    }
  }
  return std::min(plain, guarded_bound());
}

bool covers(const Access& write, const VarSet& swept, const Access& read, Analyzer& analyzer) {
  if (!write.is_certain || !write.buffer || write.buffer != read.buffer) return false;
  if (!std::ranges::all_of(write.indices, [](const Expr& index) { return static_cast<bool>(index); })) return false;
  const Expr condition = Sweep(write, swept, analyzer).stores(read.indices);
  if (!condition) return false;
  const auto guarded = analyzer.assume(read.guard ? read.guard : boolean(true));
  return std::ranges::all_of(conjuncts(condition), [&](const Expr& part) { return analyzer.can_prove(part); });
}

size_t feeding_depth(const Access& read, const AccessList& accesses, const VarSet& also_swept, Analyzer& analyzer) {
  size_t deepest = 0;
  for (const Access* write : accesses) {
    if (write == &read) break;
    const size_t depth = common_loop_count(*write, read);
    if (!write->is_write || depth <= deepest) continue;
    VarSet swept = write->loop_variables(depth);
    swept.insert(also_swept.begin(), also_swept.end());
    if (covers(*write, swept, read, analyzer)) deepest = depth;
  }
  return deepest;
}

}  // namespace treadle
