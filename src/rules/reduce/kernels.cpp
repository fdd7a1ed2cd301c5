// The GPU schedule of a chain of reductions. Each thread runs the passes over its share of a row, and after each its
// team agrees on the totals. Where blocks that are no cluster share a row, each pass ends a kernel.

#include <algorithm>

#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/tile_calls.h"
#include "rules/reduce/points.h"
#include "rules/reduce/team.h"
#include "rules/rules.h"

namespace treadle::reduce {
namespace {

/// The points of one cell, in row-major order. `cell` has its number along each axis.
std::vector<Point> points_of(const std::vector<Cut>& cuts, const VarMap<Expr>& cell, Analyzer& analyzer) {
  std::vector<Point> points(1);
  for (const auto& [axis, span] : cuts) {
    const bool is_ragged = analyzer.known_factor(axis.extent) % span != 0;
    std::vector<Point> longer;
    for (const Point& outer : points) {
      for (int64_t offset = 0; offset < span; ++offset) {
        Point& point = longer.emplace_back(outer);
        const Expr value = point.values[axis.var] = cell.at(axis.var) * span + offset;
        if (is_ragged && offset > 0) point.guards[axis.var] = lt(value, axis.extent);
      }
    }
    points = std::move(longer);
  }
  return points;
}

/// `updates`, which write only `changed`, with no branch around them if they can be made on any values. ptxas puts off
/// a load whose uses are behind a branch until the other loads have arrived, and so a thread would wait for memory
/// twice.
Stmt undone_unless(const Expr& guard, const Stmt& updates, const std::vector<Load>& changed) {
  bool needs_guard = false;
  walk(updates, [&](const Binary& node) { needs_guard |= may_divide_by_zero(node); });
  if (needs_guard || is_true(guard)) return guarded(guard, updates);
  Writer out;
  std::vector<Expr> kept;
  kept.reserve(changed.size());
  for (const Load& total : changed) kept.push_back(select(guard, total, out.let("before", total)));
  out.add(updates);
  out.add(assign_together(changed, kept));
  return out.finish();
}

/// One kernel, written from top to bottom.
class Kernel {
 public:
  Kernel(const Chain& chain, const Mapping& mapping, const Target& target, BufferFlattener& flat, Analyzer& analyzer)
      : chain_(chain),
        mapping_(mapping),
        target_(target),
        flat_(flat),
        analyzer_(analyzer),
        row_cells_(analyzer.simplify(point_count(cells_of(mapping.rows)))),
        row_cell_(place_.block * mapping.teams + place_.team),
        has_rows_(lt(row_cell_, row_cells_)),
        rows_(points_of(mapping.rows, point_at(cells_of(mapping.rows), row_cell_), analyzer)),
        held_(evaluator(out_)) {
    if (mapping.registers > 0)
      out_.add(perform(Intrinsic::set_register_limit, {boolean(false), constant(kInt32, mapping.registers)}));
    if (!mapping.is_cluster) return;
    const Expr thread =
        mapping.is_across ? place_.member * mapping.teams + place_.team : place_.team * mapping.members + place_.member;
    const int64_t exchanges =
        std::ranges::count_if(chain.passes, [](const Pass& pass) { return !pass.totals.empty(); });
    cluster_.emplace(place_.part, as_int(mapping.parts).value_or(1), thread, mapping.members * mapping.teams, exchanges,
                     out_);
  }

  /// Leaves each thread with the totals of its block or cluster.
  Totals run(const Pass& pass) {
    const Totals totals(pass, mapping_, place_, out_);
    const auto visit = [&](const std::vector<Step>& steps, Evaluator& evaluator, Writer& out) {
      if (!pass.terms.empty()) accumulate(pass, totals, steps, evaluator.evaluate(pass.terms, steps), out);
      for (std::span<const Step> rest = steps; !pass.stores.empty() && !rest.empty();) {
        const size_t count = std::min<size_t>(rest.size(), mapping_.is_held ? mapping_.stored_steps : rest.size());
        evaluator.store(pass.stores, {rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count)});
        rest = rest.subspan(count);
      }
    };
    const auto visit_apart = [&](const std::vector<Step>& steps) {
      Writer out;
      Evaluator fresh = evaluator(out);
      visit(steps, fresh, out);
      return out.finish();
    };
    std::vector<Step> edges = edge_steps();
    if (mapping_.is_held) {
      std::vector<Step> steps = steps_of(int64(0));
      steps.insert(steps.end(), edges.begin(), edges.end());
      visit(steps, held_, out_);
    } else {
      const Var round("round", kInt64);
      const Expr rounds = tiles_of(cells_from(int64(0)), mapping_.parts * mapping_.members * mapping_.steps);
      out_.add(For{round, rounds, visit_apart(steps_of(round))});
      out_.add(visit_apart(edges));
    }
    if (pass.totals.empty()) return totals;
    cluster_ ? totals.share_in_cluster(*cluster_, target_, out_) : totals.share_in_block(target_, out_);
    return totals;
  }

  void leave(const Totals& totals, const std::vector<Buffer>& workspace) {
    out_.add(guarded(both(has_rows_, eq(place_.member, 0)), totals.put(workspace, slot(place_.part))));
  }

  /// Combines what the blocks of an earlier kernel left.
  Totals collect(const Pass& pass, const std::vector<Buffer>& workspace) {
    const Totals totals(pass, mapping_, place_, out_);
    out_.add(guarded(has_rows_, in_turns(place_.member, mapping_.members, mapping_.parts,
                                         [&](const Expr& part) { return totals.fold(workspace, slot(part)); })));
    totals.share_in_block(target_, out_);
    return totals;
  }

  /// From here on these are the totals of the whole row.
  void settle(const Pass& pass, const Totals& totals) {
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      Point& point = rows_[row];
      const Expr exists = point.exists();
      const std::vector<Load> values = totals.of(int64(row));
      for (size_t i = 0; i < values.size(); ++i) {
        point.values[pass.totals[i]] = out_.let(pass.totals[i].name(), values[i]);
        if (!is_true(exists)) point.guards[pass.totals[i]] = exists;
      }
    }
  }

  void store_rows() {
    Writer out;
    evaluator(out).store(chain_.row_stores, {{boolean(true), rows_}});
    out_.add(guarded(both(has_rows_, both(eq(place_.member, 0), eq(place_.part, 0))), out.finish()));
  }

  Stmt launch(const Expr& parts) {
    if (cluster_) Cluster::part_ways(out_);
    ThreadIndex across{ThreadAxis::thread_x, place_.team, mapping_.teams};
    ThreadIndex along{ThreadAxis::thread_y, place_.member, mapping_.members};
    if (!mapping_.is_across) std::swap(across.axis, along.axis);
    Launch kernel{.indices = {{ThreadAxis::block_x, place_.block, tiles_of(row_cells_, mapping_.teams)},
                              {ThreadAxis::block_y, place_.part, parts},
                              across,
                              along},
                  .body = out_.finish()};
    std::ranges::sort(kernel.indices, {}, &ThreadIndex::axis);
    if (mapping_.is_cluster) kernel.cluster = {1, static_cast<int>(as_int(parts).value_or(1)), 1};
    // An index that can only be 0 needs no register.
    VarMap<Expr> zeros;
    std::erase_if(kernel.indices, [&](const ThreadIndex& index) {
      const bool is_idle = is_constant(index.extent, 1) && index.axis != ThreadAxis::thread_x;
      if (is_idle) zeros[index.var] = int64(0);
      return is_idle;
    });
    kernel.body = substitute(kernel.body, zeros);
    return kernel;
  }

 private:
  Evaluator evaluator(Writer& out) const { return {chain_, target_, flat_, analyzer_, out}; }

  Expr slot(const Expr& part) const {
    return mapping_.is_across ? part * row_cells_ + row_cell_ : row_cell_ * mapping_.parts + part;
  }

  Expr head() const { return substitute(mapping_.head, rows_[0].values); }

  Expr cells_from(const Expr& first) const {
    const std::vector<Cut>& cuts = mapping_.columns;
    return cuts.size() == 1 ? floor_div(cuts[0].axis.extent - first, cuts[0].span) : point_count(cells_of(cuts));
  }

  /// Each row of the cell at each of `columns`.
  Step step_at(const Expr& guard, const std::vector<Point>& columns) const {
    Step step{both(has_rows_, guard)};
    for (const Point& row : rows_) {
      for (const Point& column : columns)
        step.points.emplace_back(row).values.insert(column.values.begin(), column.values.end());
    }
    return step;
  }

  std::vector<Step> steps_of(const Expr& round) const {
    std::vector<Step> steps;
    for (int64_t i = 0; i < mapping_.steps; ++i) {
      const Expr cell =
          ((round * mapping_.parts + place_.part) * mapping_.steps + i) * mapping_.members + place_.member;
      std::vector<Point> columns = points_of(mapping_.columns, point_at(cells_of(mapping_.columns), cell), analyzer_);
      for (Point& column : columns) {
        for (auto& [axis, value] : column.values) value = value + head();
      }
      steps.push_back(step_at(lt(cell, cells_from(head())), columns));
      steps.back().is_in_order = mapping_.columns.size() == 1;
    }
    return steps;
  }

  /// The points before the first whole cell and after the last, one to a member.
  std::vector<Step> edge_steps() const {
    if (mapping_.columns.size() != 1) return {};
    const auto& [axis, span] = mapping_.columns[0];
    const bool has_head = !is_constant(mapping_.head, 0);
    if (!has_head && analyzer_.known_factor(axis.extent) % span == 0) return {};
    const Expr body = maximum(cells_from(head()), 0) * span;
    const int64_t most = has_head ? 2 * (span - 1) : as_int(floor_mod(axis.extent, span)).value_or(span - 1);
    std::vector<Step> steps;
    for (int64_t turn = 0; turn * mapping_.fewest_members < most; ++turn) {
      const Expr position = mapping_.members * turn + place_.member;
      const Expr column = has_head ? select(lt(position, head()), position, position + body) : position + body;
      steps.push_back(step_at(both(eq(place_.part, 0), lt(column, axis.extent)), {{{{axis.var, column}}}}));
    }
    return steps;
  }

  void accumulate(const Pass& pass, const Totals& totals, const std::vector<Step>& steps,
                  const std::vector<StepValues>& terms, Writer& out) const {
    for (size_t i = 0; i < steps.size(); ++i) {
      const size_t columns = terms[i].size() / rows_.size();
      const Combiner& combine = steps[i].is_in_order ? pass.combine : pass.join;
      std::vector<Load> changed;
      std::vector<Stmt> updates;
      for (size_t row = 0; row < rows_.size(); ++row) {
        const std::vector<Load> running = totals.of(int64(static_cast<int64_t>(row)));
        changed.insert(changed.end(), running.begin(), running.end());
        for (size_t column = 0; column < columns; ++column) {
          updates.push_back(
              assign_together(running, combine({running.begin(), running.end()}, terms[i][row * columns + column])));
        }
      }
      // A single term's instructions are predicated, and need no branch.
      out.add(columns > 1 ? undone_unless(steps[i].guard, sequence(updates), changed)
                          : guarded(steps[i].guard, sequence(updates)));
    }
  }

  const Chain& chain_;
  const Mapping& mapping_;
  const Target& target_;
  BufferFlattener& flat_;
  Analyzer& analyzer_;
  Place place_;
  Expr row_cells_;
  Expr row_cell_;
  Expr has_rows_;
  std::vector<Point> rows_;
  Writer out_;
  Evaluator held_;
  std::optional<Cluster> cluster_;
};

Stmt launch_kernels(const Chain& chain, Mapping mapping, const Target& target, BufferFlattener& flat,
                    Analyzer& analyzer) {
  Writer host;
  mapping.members = host.let("members", mapping.members);
  mapping.teams = host.let("teams", mapping.teams);
  mapping.parts = host.let("parts", mapping.parts);
  if (!mapping.is_split()) {
    Kernel kernel(chain, mapping, target, flat, analyzer);
    for (const Pass& pass : chain.passes) kernel.settle(pass, kernel.run(pass));
    kernel.store_rows();
    host.add(kernel.launch(mapping.parts));
    return host.finish();
  }

  const Expr slots = analyzer.simplify(point_count(cells_of(mapping.rows)) * mapping.parts);
  std::vector<std::vector<Buffer>> workspaces;
  for (size_t next = 0;; ++next) {
    Kernel kernel(chain, mapping, target, flat, analyzer);
    for (size_t i = 0; i < next; ++i) kernel.settle(chain.passes[i], kernel.collect(chain.passes[i], workspaces[i]));
    const bool has_pass = next < chain.passes.size();
    const bool is_last = !has_pass || chain.passes[next].totals.empty();
    if (!is_last) {
      workspaces.push_back(allocate_slots(chain.passes[next], mapping, slots, Scope::global, host));
      kernel.leave(kernel.run(chain.passes[next]), workspaces.back());
    } else {
      if (has_pass) kernel.run(chain.passes[next]);
      kernel.store_rows();
    }
    host.add(kernel.launch(has_pass ? mapping.parts : int64(1)));
    if (is_last) return host.finish();
  }
}

std::vector<std::pair<std::string, std::string>> facts_of(const Chain& chain, const Mapping& mapping) {
  const auto count = [](const Expr& number) { return as_int(number) ? fmt::to_string(*as_int(number)) : "by size"; };
  const std::string_view way = mapping.is_cluster   ? ", as a cluster"
                               : mapping.is_split() ? ", which meet in the next kernel"
                                                    : "";
  const std::string_view source = mapping.is_held ? ", over a row held in registers" : ", each from memory";
  return {{"passes", fmt::format("{}{}", chain.passes.size(), chain.passes.size() > 1 ? source : "")},
          {"loads run", mapping.is_across ? "across the rows" : "along a row"},
          {"step of a thread",
           fmt::format("{} x {} (rows x terms)", points_in_cell(mapping.rows), points_in_cell(mapping.columns))},
          {"steps at once", fmt::to_string(mapping.steps)},
          {"threads on a row", count(mapping.members)},
          {"blocks on a row", fmt::format("{}{}", count(mapping.parts), way)}};
}

}  // namespace
}  // namespace treadle::reduce

namespace treadle {

Verdict reduce_on_gpu(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  const std::variant<reduce::Chain, Declined> found = reduce::as_chain(stages, analyzer);
  const auto* chain = std::get_if<reduce::Chain>(&found);
  if (!chain) return std::get<Declined>(found);
  if (chain->must_be_in_order()) return Declined{"it leaves ties to the order of its loop, and keeps no position"};
  const bool is_idle = chain->row_stores.empty() && chain->passes.back().stores.empty();
  if (is_idle || is_constant(analyzer.simplify(point_count(chain->rows)), 0)) return Scheduled{chain->stages, no_op()};

  const std::vector<reduce::Mapping> mappings = reduce::choose_mappings(*chain, context, analyzer);
  BufferFlattener flat;
  Stmt body;
  for (const reduce::Mapping& mapping : std::views::reverse(mappings)) {
    const Stmt kernels = reduce::launch_kernels(*chain, mapping, context.target, flat, analyzer);
    body = body ? If{mapping.condition, kernels, body} : kernels;
  }
  for (const Buffer& view : flat.views) body = View{view, body};
  return Scheduled{chain->stages, body, reduce::facts_of(*chain, mappings.front())};
}

}  // namespace treadle
