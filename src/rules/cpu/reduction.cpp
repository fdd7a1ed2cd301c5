// The rule for reductions on a CPU, and for chains of them. Vectors run the way that most of the data does, and a
// thread takes whole rows, so that later passes find a row in its cache. A few long rows are cut into parts, whose
// number depends on the sizes alone: results are the same with any number of threads.

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/cpu/chain_loops.h"
#include "rules/cpu/work.h"
#include "rules/flat_buffers.h"
#include "rules/matrix_operand.h"
#include "rules/rules.h"

namespace treadle {
namespace {

using reduce::Chain;
using reduce::Pass;

/// Independent vectors of totals, enough to hide the latency of an addition.
constexpr int kRegistersOfTotals = 4;
constexpr int64_t kMostRowsAtOnce = 4;
constexpr int64_t kStripBytes = 16 << 10;
/// So many tasks keep any machine's threads busy.
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kMostParts = 64;
/// Added in a tree, the parts' totals lose less to rounding.
constexpr int kLanesOfParts = 16;
constexpr int64_t kLeastPartCycles = 100'000;

void for_each_expr(Chain& chain, FunctionRef<void(Expr&)> action) {
  const auto in_stores = [&](std::vector<Store>& stores) {
    for (Store& store : stores) {
      std::ranges::for_each(store.indices, action);
      action(store.value);
    }
  };
  for (Pass& pass : chain.passes) {
    std::ranges::for_each(pass.terms, action);
    in_stores(pass.stores);
  }
  in_stores(chain.row_stores);
}

void flatten(Chain& chain, BufferFlattener& flat) {
  const auto in_stores = [&](std::vector<Store>& stores) {
    for (Store& store : stores)
      store = {flat.view_of(store.buffer), {flat.index_of(store.buffer, store.indices)}, flat(store.value)};
  };
  for (Pass& pass : chain.passes) {
    for (Expr& term : pass.terms) term = flat(term);
    in_stores(pass.stores);
  }
  in_stores(chain.row_stores);
}

/// Joins the neighbours among `axes`, which are the chain's, that every expression treats as one.
void merge_axes(Chain& chain, std::vector<Axis>& axes, Analyzer& analyzer) {
  for (size_t i = axes.size(); i-- > 1;) {
    const Axis outer = axes[i - 1];
    const Axis inner = axes[i];
    const VarMap<Expr> as_one{{outer.var, int64(0)}, {inner.var, outer.var * inner.extent + inner.var}};
    bool are_one = true;
    for_each_expr(chain, [&](const Expr& expr) {
      are_one = are_one && identical(analyzer.simplify(expr), analyzer.simplify(substitute(expr, as_one)));
    });
    if (!are_one) continue;
    const Axis merged{Var(inner.var.name(), kInt64), analyzer.simplify(outer.extent * inner.extent)};
    analyzer.bind_range(merged.var, merged.extent);
    for_each_expr(chain,
                  [&](Expr& expr) { expr = substitute(expr, {{outer.var, int64(0)}, {inner.var, merged.var}}); });
    axes[i - 1] = merged;
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(i));
  }
}

DataType widest_total(const Chain& chain) {
  DataType widest = uint_type(8);
  for (const Pass& pass : chain.passes) {
    for (const Var& total : pass.totals) widest = total.type().bytes() > widest.bytes() ? total.type() : widest;
  }
  return widest;
}

/// Moves the axis with the highest score to the end, and returns that score. The later wins a tie.
double put_best_last(std::vector<Axis>& axes, FunctionRef<double(const Axis&)> score) {
  double highest = -1;
  auto best = axes.end();
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (const double own = score(*axis); own >= highest) std::tie(highest, best) = std::pair(own, axis);
  }
  if (best != axes.end()) std::rotate(best, best + 1, axes.end());
  return highest;
}

/// Rows that are added up together share the loads that they have in common, as a product's rows share its weights.
int64_t choose_rows_at_once(Chain& chain, const std::vector<Axis>& all, Analyzer& analyzer) {
  if (chain.passes.size() > 1 || !chain.passes[0].stores.empty() || chain.passes[0].totals.size() > 1) return 1;
  std::vector<Expr> loads;
  walk(chain.passes[0].terms[0], [&](const Expr& expr) {
    if (expr.as<Load>()) loads.push_back(expr);
  });
  std::vector<Axis> rows = chain.rows;
  const double shared = put_best_last(rows, [&](const Axis& axis) {
    std::vector<Expr> common = loads;
    std::erase_if(common, [&](const Expr& load) { return uses(load, axis.var); });
    return bytes_along(chain.columns.back(), common, all, analyzer);
  });
  if (shared <= 0) return 1;
  chain.rows = rows;
  const int64_t extent = likely_size(rows.back().extent);
  return extent <= 2 * kMostRowsAtOnce ? extent : kMostRowsAtOnce;
}

/// Also puts last the axes that the layout is about.
ChainLayout choose_layout(Chain& chain, const RuleContext& context, Analyzer& analyzer) {
  const Target& target = context.target;
  const DataType type = widest_total(chain);
  const int64_t vector = target.vector_bytes / type.bytes();
  std::vector<Axis> all = chain.rows;
  all.insert(all.end(), chain.columns.begin(), chain.columns.end());
  const std::vector<Expr> values = chain.point_values();
  const auto merit = [&](const Axis& axis) {
    const auto filled = static_cast<double>(std::min(likely_size(axis.extent), 2 * vector));
    return (bytes_along(axis, values, all, analyzer) + 1) * filled;
  };
  std::vector<Axis> rows = chain.rows;
  const double across = put_best_last(rows, merit);
  const double along = chain.must_be_in_order() ? 0 : put_best_last(chain.columns, merit);
  const bool is_short = likely_size(chain.columns.back().extent) < vector;
  ChainLayout layout;
  layout.is_across_rows = !rows.empty() && (across > along || (is_short && likely_size(rows.back().extent) >= vector));
  if (layout.is_across_rows) {
    chain.rows = rows;
    layout.lanes = lanes_along(rows.back(), values, type, 2, target, analyzer);
    // Rows that are not neighbours in memory are each a stream of their own.
    const bool are_neighbours = is_short || bytes_along(rows.back(), values, all, analyzer) > 0;
    const int64_t longest = are_neighbours
                                ? context.choose("strip_bytes", kStripBytes, around(kStripBytes, 2)) / type.bytes()
                                : layout.lanes;
    const int64_t extent = likely_size(rows.back().extent);
    layout.rows_at_once = even_length(extent, parts_of(extent, longest), layout.lanes);
  } else if (!chain.must_be_in_order()) {
    layout.rows_at_once = chain.rows.empty() ? 1 : choose_rows_at_once(chain, all, analyzer);
    const int registers =
        std::max<int>(kRegistersOfTotals / static_cast<int>(std::bit_floor<uint64_t>(layout.rows_at_once)), 1);
    layout.lanes =
        lanes_along(chain.columns.back(), values, type,
                    static_cast<int>(context.choose("registers", registers, powers_of_two(1, 2 * kRegistersOfTotals))),
                    target, analyzer);
    while (layout.lanes % 2 == 0 && layout.lanes > likely_size(chain.columns.back().extent) && layout.lanes > 2)
      layout.lanes /= 2;
  }
  return layout;
}

class Splitter {
 public:
  /// The first axis of the columns is cut into lengths.
  Splitter(const Chain& chain, const ChainLayout& layout, const Expr& length, const RuleContext& context,
           Analyzer& analyzer)
      : chain_(chain),
        layout_(layout),
        context_(context),
        analyzer_(analyzer),
        part_{Var("part", kInt64), tiles_of(chain.columns[0].extent, length)},
        own_{Var(chain.columns[0].var.name(), kInt64), minimum(chain.columns[0].extent - part_.var * length, length)},
        known_{{chain.columns[0].var, part_.var * length + own_.var}} {
    analyzer.bind_range(part_.var, part_.extent);
    analyzer.bind_range(own_.var, length);
    for (const Axis& axis : chain.rows) row_ = row_ * axis.extent + axis.var;
  }

  /// Each pass is one chain over the parts, and a second that combines their totals.
  Stmt build(const Expr& row_cycles) {
    const Expr cycles = floor_div(row_cycles, maximum(part_.extent, 1));
    std::vector<Stmt> steps;
    std::vector<Buffer> workspace;
    for (const Pass& pass : chain_.passes) {
      if (!pass.terms.empty()) {
        Chain parts = over_parts(with_terms(pass, substitute(pass.terms, known_)));
        Chain whole{.rows = chain_.rows, .columns = {part_}, .passes = {with_terms(pass, {})}};
        const Expr rows = point_count(chain_.rows);
        for (const Var& total : pass.totals) {
          const Load of_part{workspace.emplace_back(array_for(total, part_.extent * rows)), {part_.var * rows + row_}};
          const Load of_row{workspace.emplace_back(array_for(total, rows)), {row_}};
          parts.row_stores.push_back({of_part.buffer, of_part.indices, total});
          whole.passes[0].terms.emplace_back(of_part);
          whole.row_stores.push_back({of_row.buffer, of_row.indices, total});
          known_[total] = of_row;
        }
        steps.push_back(chain_loops(parts, layout_, cycles, context_, analyzer_));
        steps.push_back(row_by_row(whole));
      }
      if (!pass.stores.empty()) {
        steps.push_back(
            chain_loops(over_parts({.stores = with_known(pass.stores)}), layout_, cycles, context_, analyzer_));
      }
    }
    if (!chain_.row_stores.empty())
      steps.push_back(row_by_row({.rows = chain_.rows, .row_stores = with_known(chain_.row_stores)}));
    Stmt body = sequence(steps);
    for (const Buffer& buffer : workspace) body = Allocate{buffer, body};
    return body;
  }

 private:
  static Buffer array_for(const Var& total, const Expr& size) {
    return Buffer({.name = total.name() + "_parts", .type = total.type(), .shape = {size}});
  }

  static Pass with_terms(Pass pass, std::vector<Expr> terms) {
    pass.terms = std::move(terms);
    pass.stores.clear();
    return pass;
  }

  Chain over_parts(Pass pass) const {
    Chain chain{.rows = chain_.rows, .columns = chain_.columns, .passes = {std::move(pass)}};
    chain.rows.insert(chain.rows.begin(), part_);
    chain.columns[0] = own_;
    return chain;
  }

  Stmt row_by_row(const Chain& chain) const {
    const ChainLayout along{.lanes = chain.must_be_in_order() ? 1 : kLanesOfParts};
    return chain_loops(chain, layout_.is_across_rows ? layout_ : along, part_.extent, context_, analyzer_);
  }

  std::vector<Store> with_known(std::vector<Store> stores) const {
    for (Store& store : stores)
      store = {store.buffer, substitute(store.indices, known_), substitute(store.value, known_)};
    return stores;
  }

  const Chain& chain_;
  const ChainLayout& layout_;
  const RuleContext& context_;
  Analyzer& analyzer_;
  Axis part_;
  Axis own_;  // the columns of one part
  VarMap<Expr> known_;
  Expr row_ = int64(0);
};

/// The length of a part of the first axis of the columns. Nothing if whole rows make enough tasks, or little work.
Expr length_of_parts(const Chain& chain, const ChainLayout& layout, const Expr& row_cycles,
                     const RuleContext& context) {
  std::vector<Axis> grid = chain.rows;
  if (!grid.empty()) grid.back().extent = tiles_of(grid.back().extent, layout.rows_at_once);
  const std::optional<int64_t> tasks = as_int(point_count(grid));
  if (!tasks || *tasks >= kEnoughTasks) return {};
  const Expr worth = floor_div(row_cycles * point_count(chain.rows),
                               *tasks * context.choose("part_cycles", kLeastPartCycles, around(kLeastPartCycles, 2)));
  const Expr parts = maximum(minimum(worth, kMostParts / *tasks), 1);
  if (is_constant(parts, 1)) return {};
  const int64_t step = chain.columns.size() == 1 && !layout.is_across_rows ? 4 * layout.lanes : 1;
  return maximum(tiles_of(tiles_of(chain.columns[0].extent, parts), step), 1) * step;
}

}  // namespace

Verdict reduce_on_cpu(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  std::variant<Chain, Declined> found = reduce::as_chain(stages, analyzer);
  if (auto* declined = std::get_if<Declined>(&found)) return std::move(*declined);
  auto& chain = std::get<Chain>(found);
  const bool is_idle = chain.row_stores.empty() && chain.passes.back().stores.empty();
  if (is_idle || is_constant(analyzer.simplify(point_count(chain.rows)), 0)) return Scheduled{chain.stages, no_op()};
  if (chain.columns.empty()) chain.columns.push_back({Var("column", kInt64), int64(1)});

  BufferFlattener flat;
  flatten(chain, flat);
  merge_axes(chain, chain.columns, analyzer);
  merge_axes(chain, chain.rows, analyzer);
  const ChainLayout layout = choose_layout(chain, context, analyzer);
  constexpr int64_t kFraction = 16;
  const Expr cycles =
      floor_div(point_count(chain.columns) * std::llround(cycles_of(chain.point_values()) * kFraction), kFraction) + 1;
  const Expr length = length_of_parts(chain, layout, cycles, context);
  Stmt body = length ? Splitter(chain, layout, length, context, analyzer).build(cycles)
                     : chain_loops(chain, layout, cycles, context, analyzer);
  for (const Buffer& view : flat.views) body = View{view, body};
  return Scheduled{chain.stages,
                   body,
                   {{"passes", std::to_string(chain.passes.size())},
                    {"lanes run", layout.is_across_rows ? "across rows" : "along a row"},
                    {"rows at once", std::to_string(layout.rows_at_once)},
                    {"rows are", length ? "cut into parts" : "whole"}}};
}

}  // namespace treadle
