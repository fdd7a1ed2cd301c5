#include "rules/epilogue.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

/// A store that the stages so far make at each point of the reduction's axes.
struct Result {
  Store store;
  Site site;
};

const Result* result_in(const std::vector<Result>& results, const Buffer& buffer) {
  const auto found =
      std::ranges::find_if(results, [&](const Result& each) { return each.store.buffer->data == buffer->data; });
  return found == results.end() ? nullptr : &*found;
}

/// The reduction's axis for each of the map's, if `load` reads each point of `result` once.
std::optional<VarMap<Expr>> matching_point(const Map& map, const Load& load, const Store& result,
                                           const std::vector<Axis>& axes, Analyzer& analyzer) {
  if (load.buffer != result.buffer) return std::nullopt;
  VarMap<Expr> point;
  VarSet matched;
  for (const Axis& own : map.axes) {
    if (is_constant(own.extent, 1)) {
      point[own.var] = int64(0);
      continue;
    }
    const auto index = std::ranges::find_if(load.indices, [&](const Expr& each) { return uses(each, own.var); });
    if (index == load.indices.end()) return std::nullopt;
    const auto axis = std::ranges::find_if(
        axes, [&](const Axis& each) { return uses(result.indices[index - load.indices.begin()], each.var); });
    if (axis == axes.end() || !matched.insert(axis->var).second ||
        !analyzer.can_prove_equal(axis->extent, own.extent)) {
      return std::nullopt;
    }
    point[own.var] = axis->var;
  }
  return matched.size() == axes.size() ? std::optional(point) : std::nullopt;
}

/// Adds the map's stores to `results`, unless it cannot run point by point with them.
bool absorb(const Map& map, const Reduction& reduction, const Stages& stages, std::vector<Result>& results,
            BufferSet& inputs, Analyzer& analyzer) {
  std::optional<VarMap<Expr>> point;
  for (const Expr& expr : loads_of(map)) {
    const Load& load = *expr.as<Load>();
    const Result* const result = result_in(results, load.buffer);
    if (result && !point) point = matching_point(map, load, result->store, reduction.axes, analyzer);
  }
  if (!point) return false;

  bool fits = true;
  BufferSet read = inputs;
  const auto equal = [&](const Expr& a, const Expr& b) { return analyzer.can_prove_equal(a, b); };
  const auto forward = [&](const Load& load) -> std::optional<Expr> {
    const Result* const result = result_in(results, load.buffer);
    if (!result) {
      read.insert(load.buffer);
      return std::nullopt;
    }
    fits &= load.buffer == result->store.buffer && !load.mask &&
            std::ranges::equal(load.indices, result->store.indices, equal);
    return fits ? std::optional(result->store.value) : std::nullopt;
  };
  std::vector<Result> all = results;
  for (size_t i = 0; i < map.stores.size(); ++i) {
    const Stmt store = rewrite(substitute(Stmt(map.stores[i]), *point), forward);
    fits &= !result_in(results, map.stores[i].buffer);
    all.push_back({*store.as<Store>(), map.sites[i]});
  }
  for (const Result& result : all) {
    fits &=
        std::ranges::none_of(read, [&](const Buffer& input) { return stages.may_overlap(input, result.store.buffer); });
  }
  if (!fits) return false;
  results = std::move(all);
  inputs = std::move(read);
  return true;
}

}  // namespace

Stmt Epilogue::at(VarMap<Expr> point, const std::vector<Expr>& values) const {
  for (size_t i = 0; i < totals.size(); ++i) point[totals[i]] = values[i];
  return stores_at(map, point);
}

Epilogue epilogue_of(const Stages& stages, Analyzer& analyzer) {
  const Reduction& reduction = stages.rest.front().reduction.value();  // NOLINT(bugprone-unchecked-optional-access)
  Epilogue epilogue{.map = {.axes = reduction.axes}};
  for (const Load& output : reduction.outputs) epilogue.totals.emplace_back(output.buffer->name, output.buffer->type);
  std::vector<Expr> values(epilogue.totals.begin(), epilogue.totals.end());
  const auto is_neutral = [](const Expr& start, const Expr& identity) {
    const auto* a = start.as<FloatImm>();
    const auto* b = identity.as<FloatImm>();
    return a && b ? a->value == b->value : identical(start, identity);
  };
  if (!std::ranges::equal(reduction.starts, reduction.identities, is_neutral))
    values = reduction.combine(reduction.starts, values);

  std::vector<Result> results;
  BufferSet inputs;
  const auto note = [&](const Load& load) { inputs.insert(load.buffer); };
  for (size_t i = 0; i < values.size(); ++i) {
    results.push_back({{reduction.outputs[i].buffer, reduction.outputs[i].indices, values[i]}, reduction.site});
    walk(values[i], note);
    for (const Expr& index : reduction.outputs[i].indices) walk(index, note);
  }
  for (const Expr& term : reduction.terms) walk(term, note);
  if (reduction.condition) walk(reduction.condition, note);
  for (const Stage& next : stages.rest.subspan(1)) {
    if (!next.map || !absorb(*next.map, reduction, stages, results, inputs, analyzer)) break;
    ++epilogue.stages;
  }
  for (const Result& result : results) {
    if (!stages.is_needed_after(result.store.buffer, epilogue.stages)) continue;
    epilogue.map.stores.push_back(result.store);
    epilogue.map.sites.push_back(result.site);
  }
  return epilogue;
}

}  // namespace treadle
