#include "rules/cpu/chain_loops.h"

#include <ranges>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/cpu/rows.h"
#include "rules/cpu/vectors.h"
#include "rules/cpu/work.h"
#include "rules/reduce/writer.h"

namespace treadle {
namespace {

using reduce::Chain;
using reduce::Pass;
using ExprSet = std::unordered_set<Expr, ByStructure, ByStructure>;

/// A lane adds up so many terms by themselves, so that rounding errors grow slowly in a long sum.
constexpr int64_t kTermsInBlock = 32;
/// Across rows, so many runs of memory are read side by side.
constexpr int64_t kColumnsAtOnce = 8;
constexpr int64_t kMostColumnsInRegisters = 64;
constexpr int64_t kLongestRow = int64_t{1} << 48;

Stmt loops_over(std::span<const Axis> axes, Stmt body) {
  for (const Axis& axis : std::views::reverse(axes)) body = loop_over(axis.var, {int64(0), axis.extent}, body);
  return body;
}

Stmt all_of(const std::vector<Store>& stores) { return sequence({stores.begin(), stores.end()}); }

std::span<const Axis> but_last(const std::vector<Axis>& axes) { return std::span(axes).first(axes.size() - 1); }

/// An array for each of a pass's totals.
class Totals {
 public:
  Totals(const Pass& pass, int64_t size, std::string_view suffix) : pass_(pass) {
    for (const Var& total : pass.totals)
      arrays_.push_back(local_array(total.name() + std::string(suffix), total.type(), int64(size)));
  }

  const std::vector<Buffer>& arrays() const { return arrays_; }

  std::vector<Expr> at(const Expr& place) const {
    const std::vector<Load> all = elements(place);
    return {all.begin(), all.end()};
  }
  Stmt clear(const Expr& place) const { return assign_together(elements(place), pass_.identities); }
  Stmt add(const Expr& place, const std::vector<Expr>& values) const {
    return assign_together(elements(place), pass_.combine(at(place), values));
  }
  /// For totals whose terms need not come after those at `place`.
  Stmt join(const Expr& place, const std::vector<Expr>& totals) const {
    return assign_together(elements(place), pass_.join(at(place), totals));
  }
  Stmt around(Stmt body) const {
    for (const Buffer& array : arrays_) body = Allocate{array, body};
    return body;
  }

 private:
  std::vector<Load> elements(const Expr& place) const {
    std::vector<Load> loads;
    for (const Buffer& array : arrays_) loads.push_back({array, {place}});
    return loads;
  }

  const Pass& pass_;
  std::vector<Buffer> arrays_;
};

/// The outermost calls in `value` that are always made, and differ from column to column.
void find_calls(const Expr& value, const VarSet& columns, std::vector<Expr>& calls) {
  ExprSet seen;
  for (std::vector<Expr> pending{value}; !pending.empty();) {
    const Expr expr = pending.back();
    pending.pop_back();
    const auto* choice = expr.as<Select>();
    if (!seen.insert(expr).second || (choice && choice->is_lazy)) continue;
    if (!expr.as<Call>()) {
      for_each_operand(expr, [&](const Expr& operand) { pending.push_back(operand); });
    } else if (uses_any(expr, columns)) {
      calls.push_back(expr);
    }
  }
}

class AlongColumns {
 public:
  AlongColumns(Chain chain, const ChainLayout& layout, const RuleContext& context, Analyzer& analyzer)
      : chain_(std::move(chain)), layout_(layout), context_(context), analyzer_(analyzer) {}

  Stmt build(const Expr& cycles) {
    std::vector<Axis> grid = chain_.rows;
    std::vector<VarMap<Expr>> rows(layout_.rows_at_once);
    std::vector<Expr> exist(rows.size(), boolean(true));
    reduce::Writer out;
    if (rows.size() > 1) {
      const Axis last = grid.back();
      grid.back() = {Var(last.var.name() + "_group", kInt64), tiles_of(last.extent, layout_.rows_at_once)};
      analyzer_.bind_range(grid.back().var, grid.back().extent);
      for (size_t i = 0; i < rows.size(); ++i) {
        // A group's rows lie far apart, so that the next group goes on where each of its runs of memory ended. Beyond
        // the end, the last row is added up again.
        const Expr row = grid.back().var + grid.back().extent * static_cast<int64_t>(i);
        rows[i][last.var] = out.let("row", analyzer_.simplify(minimum(row, last.extent - 1)));
        exist[i] = lt(row, last.extent);
      }
    }
    for (size_t number = 0; number < chain_.passes.size(); ++number) {
      const std::vector<Store> kept = keep_calls(number);
      const Pass& pass = chain_.passes[number];
      if (!pass.terms.empty()) add_up(pass, kept, rows, out);
      if (!pass.stores.empty()) out.add(fresh_copy(write(pass.stores), rows[0]));
    }
    for (size_t i = 0; i < rows.size(); ++i) out.add(guarded(exist[i], substitute(all_of(chain_.row_stores), rows[i])));
    return in_tasks(grid, cycles * layout_.rows_at_once, scratch_, out.finish());
  }

 private:
  /// Stores of the costly values that this pass and a later one both need. The chain is changed to load them.
  std::vector<Store> keep_calls(size_t number) {
    std::vector<Store> kept;
    const Expr length = point_count(chain_.columns);
    const bool is_too_long = is_true(gt(length, context_.target.last_cache_bytes / 32));
    if (is_too_long || uses_any(length, reduce::variables_of(chain_.rows))) return kept;
    std::vector<Expr> calls;
    for (const Expr& term : chain_.passes[number].terms) find_calls(term, reduce::variables_of(chain_.columns), calls);
    Expr place = int64(0);
    for (const Axis& axis : chain_.columns) place = place * axis.extent + axis.var;
    for (const Expr& call : calls) {
      const Buffer row = local_array("kept", call.type(), length);
      bool is_needed = false;
      const auto load_instead = [&](Expr& value) {
        value = rewrite(value, [&](const Expr& expr) {
          is_needed |= identical(expr, call);
          return identical(expr, call) ? std::optional<Expr>(Load{row, {place}}) : std::nullopt;
        });
      };
      for (Pass& later : chain_.passes | std::views::drop(number + 1)) std::ranges::for_each(later.terms, load_instead);
      for (Store& store : chain_.passes.back().stores) load_instead(store.value);
      if (!is_needed) continue;
      std::ranges::for_each(chain_.passes[number].terms, load_instead);
      scratch_.push_back(row);
      kept.push_back({row, {place}, call});
    }
    return kept;
  }

  /// Gives each row's totals names, and adds them to its point.
  void add_up(const Pass& pass, const std::vector<Store>& kept, std::vector<VarMap<Expr>>& rows, reduce::Writer& out) {
    const int lanes = layout_.lanes;
    const auto& [column, extent] = chain_.columns.back();
    const Var lane("lane", kInt64);
    const auto each_row = [&](int count, FunctionRef<Stmt(const Expr& place, const VarMap<Expr>& row)> make) {
      std::vector<Stmt> vectors;
      for (size_t i = 0; i < rows.size(); ++i) {
        const Stmt body = make(lane + static_cast<int64_t>(i) * lanes, rows[i]);
        vectors.push_back(loop_over(lane, {int64(0), int64(count)}, body, LoopKind::vectorized));
      }
      return sequence(vectors);
    };
    const auto clear = [&](const Totals& totals) {
      return each_row(lanes, [&](const Expr& place, const VarMap<Expr>&) { return totals.clear(place); });
    };
    const auto add_terms = [&](const Totals& totals, int count) {
      const Stmt masked = each_row(count, [&](const Expr& place, const VarMap<Expr>& row) {
        VarMap<Expr> point = row;
        point[column] = column + lane;
        return substitute(sequence({all_of(kept), totals.add(place, pass.terms)}), point);
      });
      return without_masks(masked, masked, analyzer_);
    };

    const int64_t size = std::ssize(rows) * lanes;
    const Totals sums(pass, size, "_lanes");
    const Expr steps = floor_div(extent, lanes);
    Stmt vectors;
    const bool rounds = std::ranges::any_of(pass.totals, [](const Var& total) { return total.type().is_float(); });
    if (rounds && !is_true(le(point_count(chain_.columns), 2 * kTermsInBlock * lanes))) {
      const Totals part(pass, size, "_part");
      const Var block("block", kInt64);
      const Stmt terms = in_steps(column, lanes, block * (kTermsInBlock * lanes),
                                  minimum(steps - block * kTermsInBlock, kTermsInBlock), add_terms(part, lanes));
      const Stmt merge =
          each_row(lanes, [&](const Expr& place, const VarMap<Expr>&) { return sums.add(place, part.at(place)); });
      vectors = For{block, tiles_of(steps, kTermsInBlock), part.around(sequence({clear(part), terms, merge}))};
    } else {
      vectors = in_steps(column, lanes, int64(0), steps, add_terms(sums, lanes));
    }
    const Expr left = analyzer_.simplify(floor_mod(extent, lanes));
    const std::optional<int64_t> known = as_int(left);
    const Stmt rest = !known       ? loop_over(column, {extent - left, left}, add_terms(sums, 1))
                      : *known > 0 ? fresh_copy(add_terms(sums, static_cast<int>(*known)), {{column, extent - left}})
                                   : Stmt();
    for (const Buffer& array : sums.arrays()) scratch_.push_back(array);
    out.add(clear(sums));
    out.add(loops_over(but_last(chain_.columns), sequence({vectors, rest})));
    for (int count = lanes; count > 1; count -= count / 2) {
      out.add(each_row(count / 2, [&](const Expr& place, const VarMap<Expr>&) {
        return sums.join(place, sums.at(place + (count - count / 2)));
      }));
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::vector<Expr> values = sums.at(int64(static_cast<int64_t>(i) * lanes));
      for (size_t each = 0; each < values.size(); ++each)
        rows[i][pass.totals[each]] = out.let(pass.totals[each].name(), values[each]);
    }
  }

  Stmt write(const std::vector<Store>& stores) {
    const Target& target = context_.target;
    std::vector<Expr> values;
    for (const Store& store : stores) values.push_back(store.value);
    Row row{.axis = chain_.columns.back(), .stores = stores, .has_cheap_masks = true};
    row.lanes = lanes_along(row.axis, values, values[0].type(), 1, target, analyzer_);
    const Buffer& output = stores[0].buffer;
    const Expr is_large = ge(output->shape[0] * output->type.bytes(), target.last_cache_bytes / 4);
    plan_streaming(row, is_large, chain_.rows.empty() ? nullptr : &chain_.rows.back(), analyzer_);
    return loops_over(but_last(chain_.columns), write_row(row, int64(0), kLongestRow, analyzer_));
  }

  Chain chain_;
  const ChainLayout& layout_;
  const RuleContext& context_;
  Analyzer& analyzer_;
  std::vector<Buffer> scratch_;
};

/// A strip of rows keeps its totals in the cache, and takes a few columns at a time.
Stmt across_rows(const Chain& chain, const ChainLayout& layout, const Expr& cycles, Analyzer& analyzer) {
  const auto& [row, extent] = chain.rows.back();
  std::vector<Axis> grid = chain.rows;
  grid.back() = {Var(row.name() + "_strip", kInt64), tiles_of(extent, layout.rows_at_once)};
  analyzer.bind_range(grid.back().var, grid.back().extent);
  const Expr first = grid.back().var * layout.rows_at_once;
  const Range strip{first, analyzer.simplify(minimum(extent - first, layout.rows_at_once))};
  const Expr place = row - first;
  const auto each_row = [&](const Stmt& body) { return cover(row, strip, layout.lanes, body, analyzer); };

  VarMap<Expr> known;
  std::vector<Buffer> scratch;
  std::vector<Stmt> steps;
  for (const Pass& pass : chain.passes) {
    if (!pass.terms.empty()) {
      const Totals sums(pass, layout.rows_at_once, "_strip");
      const Totals part(pass, 1, "_part");
      const Stmt term = part.add(int64(0), substitute(pass.terms, known));
      const auto add = [&](const Stmt& terms) {
        return each_row(part.around(sequence({part.clear(int64(0)), terms, sums.add(place, part.at(int64(0)))})));
      };
      steps.push_back(each_row(sums.clear(place)));
      if (is_true(le(point_count(chain.columns), kMostColumnsInRegisters))) {
        steps.push_back(add(loops_over(chain.columns, term)));
      } else {
        const auto& [column, length] = chain.columns.back();
        const Var group("group", kInt64);
        const Range some{group * kColumnsAtOnce, minimum(length - group * kColumnsAtOnce, kColumnsAtOnce)};
        steps.push_back(loops_over(but_last(chain.columns),
                                   For{group, tiles_of(length, kColumnsAtOnce), add(loop_over(column, some, term))}));
      }
      scratch.insert(scratch.end(), sums.arrays().begin(), sums.arrays().end());
      for (size_t i = 0; const Expr& total : sums.at(place)) known[pass.totals[i++]] = total;
    }
    if (!pass.stores.empty())
      steps.push_back(loops_over(chain.columns, each_row(substitute(all_of(pass.stores), known))));
  }
  if (!chain.row_stores.empty()) steps.push_back(each_row(substitute(all_of(chain.row_stores), known)));
  return in_tasks(grid, cycles * minimum(extent, layout.rows_at_once), scratch, sequence(steps));
}

}  // namespace

Stmt chain_loops(const Chain& chain, const ChainLayout& layout, const Expr& cycles, const RuleContext& context,
                 Analyzer& analyzer) {
  return layout.is_across_rows ? across_rows(chain, layout, cycles, analyzer)
                               : AlongColumns(chain, layout, context, analyzer).build(cycles);
}

}  // namespace treadle
