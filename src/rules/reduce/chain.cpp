#include "rules/reduce/chain.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/substitute.h"

namespace treadle::reduce {
namespace {

constexpr size_t kMostStages = 24;
/// Each takes registers and shared memory.
constexpr size_t kMostTotals = 8;

using Point = VarMap<Expr>;

std::vector<Axis> without_units(std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return is_constant(axis.extent, 1); });
  return axes;
}

std::vector<Axis> joined(std::vector<Axis> axes, const std::vector<Axis>& more) {
  axes.insert(axes.end(), more.begin(), more.end());
  return axes;
}

/// Every element that the stage reads or writes, as a load.
std::vector<Load> elements_of(const Stage& stage, const Point& point = {}) {
  std::vector<Expr> roots;
  if (stage.reduction) {
    roots = stage.reduction->terms;
    roots.insert(roots.end(), stage.reduction->outputs.begin(), stage.reduction->outputs.end());
  } else if (stage.map) {
    roots = loads_of(*stage.map);
    for (const Store& store : stage.map->stores) roots.emplace_back(Load{store.buffer, store.indices});
  }
  std::vector<Load> elements;
  for (const Expr& root : substitute(roots, point)) walk(root, [&](const Load& load) { elements.push_back(load); });
  return elements;
}

bool meet(const VarSet& a, const VarSet& b) {
  return std::ranges::any_of(a, [&](const Var& var) { return b.contains(var); });
}

/// Pairs the axes of each stage with the chain's. Any pairing of equal extents is right, but only one that lines up
/// the accesses lets a stage take its inputs from the others.
class Aligner {
 public:
  Aligner(const Chain& chain, Analyzer& analyzer) : rows_(chain.rows), columns_(chain.columns), analyzer_(analyzer) {}

  std::optional<Point> place(const Stage& stage) {
    written_.insert(stage.use.written.begin(), stage.use.written.end());
    own_ = elements_of(stage);
    Point point;
    if (stage.reduction) {
      if (!pair(stage.reduction->axes, rows_, point) || !pair(stage.reduction->summed, columns_, point)) return {};
    } else if (stage.map) {
      const std::vector<Axis> axes = without_units(stage.map->axes);
      if (!pair(axes, axes.size() == rows_.size() ? rows_ : joined(rows_, columns_), point)) return {};
      for (const Axis& axis : stage.map->axes) point.try_emplace(axis.var, int64(0));
    } else {
      return {};
    }
    for (Load& element : elements_of(stage, point)) placed_.push_back(std::move(element));
    return point;
  }

 private:
  /// Why two axes may be one, best first.
  enum class Evidence : uint8_t { result, input, extent };

  bool pair(const std::vector<Axis>& axes, std::vector<Axis> free, Point& point) const {
    if (axes.size() != free.size()) return false;
    for (const Evidence evidence : {Evidence::result, Evidence::input, Evidence::extent}) {
      for (const Axis& own : axes) {
        if (point.contains(own.var)) continue;
        const auto match = std::ranges::find_if(free, [&](const Axis& axis) {
          return analyzer_.can_prove_equal(own.extent, axis.extent) && shows(evidence, own.var, axis.var);
        });
        if (match == free.end()) continue;
        point[own.var] = match->var;
        free.erase(match);
      }
    }
    return free.empty();
  }

  bool shows(Evidence evidence, const Var& own, const Var& axis) const {
    for (const Load& a : own_) {
      if (evidence == Evidence::result && !written_.contains(a.buffer->data)) continue;
      for (const Load& b : placed_) {
        for (size_t i = 0; a.buffer == b.buffer && i < a.indices.size(); ++i) {
          if (uses(a.indices[i], own) && uses(b.indices[i], axis)) return true;
        }
      }
    }
    return evidence == Evidence::extent;
  }

  std::vector<Axis> rows_;
  std::vector<Axis> columns_;
  Analyzer& analyzer_;
  VarSet written_;
  std::vector<Load> placed_;  // over the chain's axes
  std::vector<Load> own_;     // of the stage being placed
};

/// `combine`, with its operands put in the order of their `key`th elements.
Combiner in_order_of(Combiner combine, size_t key) {
  const Expr is_in_order = le(combine.left[key], combine.right[key]);
  std::vector<Expr> first;
  std::vector<Expr> second;
  for (size_t i = 0; i < combine.left.size(); ++i) {
    first.push_back(select(is_in_order, combine.left[i], combine.right[i]));
    second.push_back(select(is_in_order, combine.right[i], combine.left[i]));
  }
  combine.results = combine(first, second);
  return combine;
}

/// Whether the order of its operands shows where they differ in just one element, as in most ways to write an argmax.
bool leaves_ties_to_order(const Combiner& combine, Analyzer& analyzer) {
  std::vector<Expr> ones;
  for (const Var& operand : combine.left) ones.push_back(constant(operand.type(), 1));
  const auto are_same = [&](const Expr& a, const Expr& b) {
    return identical(analyzer.simplify(a), analyzer.simplify(b));
  };
  for (size_t i = 0; ones.size() > 1 && i < ones.size(); ++i) {
    std::vector<Expr> other = ones;
    other[i] = constant(ones[i].type(), 0);
    if (!std::ranges::equal(combine(ones, other), combine(other, ones), are_same)) return true;
  }
  return false;
}

/// If a term says where it was found, totals can meet in the loop's order. `step` counts the loop's iterations.
void keep_ties_as_written(Pass& sum, const Expr& step, const VarSet& columns, Analyzer& analyzer) {
  if (!leaves_ties_to_order(sum.combine, analyzer)) return;
  const auto position = std::ranges::find_if(sum.terms, [&](const Expr& term) {
    if (!term.type().is_integer() || term.type().bits < 32 || term.effect() != Effect::none) return false;
    const auto* narrowed = term.as<Cast>();
    return (narrowed && narrowed->value.same_as(step)) ||
           !uses_any(analyzer.simplify(cast(kInt64, term) - step), columns);
  });
  sum.must_be_in_order = position == sum.terms.end();
  if (!sum.must_be_in_order) sum.join = in_order_of(sum.join, position - sum.terms.begin());
}

/// Gives a reducer that has no known identity one more total, which says whether the others hold anything.
void add_presence(Pass& sum) {
  const Var left("x", kInt32);
  const Var right("y", kInt32);
  for (Combiner* const combine : {&sum.combine, &sum.join}) {
    for (size_t i = 0; i < sum.terms.size(); ++i) {
      combine->results[i] =
          select(eq(right, 0), combine->left[i], select(eq(left, 0), combine->right[i], combine->results[i]));
    }
    combine->left.push_back(left);
    combine->right.push_back(right);
    combine->results.push_back(binary(BinaryOp::bit_or, left, right));
  }
  sum.totals.emplace_back("has_terms", kInt32);
  sum.terms.push_back(constant(kInt32, 1));
  for (const Expr& term : sum.terms) sum.identities.push_back(constant(term.type(), 0));
  sum.minds_order = true;
}

void merge(Pass& pass, const Pass& sum) {
  const auto append = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
  append(pass.totals, sum.totals);
  append(pass.terms, sum.terms);
  append(pass.identities, sum.identities);
  for (const auto combiner : {&Pass::combine, &Pass::join}) {
    append((pass.*combiner).left, (sum.*combiner).left);
    append((pass.*combiner).right, (sum.*combiner).right);
    append((pass.*combiner).results, (sum.*combiner).results);
  }
  pass.minds_order |= sum.minds_order;
  pass.must_be_in_order |= sum.must_be_in_order;
}

/// A chain as it grows. One that has failed to take a stage is of no more use.
class Draft {
 public:
  Draft(Chain frame, const Stages& stages, Analyzer& analyzer)
      : chain_(std::move(frame)), stages_(&stages), analyzer_(&analyzer) {}

  bool take(const Stage& stage, const Point& point) {
    const SiteScope here(stage.nest.site());
    if (stage.reduction) add(*stage.reduction, point);
    if (stage.map) add(*stage.map, point);
    // A reduction alone reads nothing of its outputs but their starts.
    return fits_ && (++chain_.stages == 1 || (totals_ <= kMostTotals && keeps_inputs()));
  }

  Chain finish() const {
    Chain chain = chain_;
    std::vector<Store> stores;
    size_t last = chain.passes.size() - 1;
    for (const Store& store : results_) {
      if (!stages_->is_needed_after(store.buffer, chain.stages)) continue;
      (is_per_point(store) ? stores : chain.row_stores).push_back(store);
      if (is_per_point(store)) last = std::max(last, first_pass_for(operands_of(store)));
    }
    chain.passes.resize(last + 1);
    chain.passes.back().stores = std::move(stores);
    return chain;
  }

 private:
  static std::vector<Expr> operands_of(const Store& store) {
    std::vector<Expr> operands = store.indices;
    operands.push_back(store.value);
    return operands;
  }

  bool is_per_point(const Store& store) const { return per_point_.contains(store.buffer); }

  size_t first_pass_for(const std::vector<Expr>& values) const {
    size_t pass = chain_.passes.size();
    for (; pass > 0; --pass) {
      const VarSet totals(chain_.passes[pass - 1].totals.begin(), chain_.passes[pass - 1].totals.end());
      if (std::ranges::any_of(values, [&](const Expr& value) { return uses_any(value, totals); })) break;
    }
    return pass;
  }

  const Store* result_in(const Buffer& buffer) const {
    const auto found =
        std::ranges::find_if(results_, [&](const Store& store) { return store.buffer->data == buffer->data; });
    return found == results_.end() ? nullptr : &*found;
  }

  bool are_equal(const std::vector<Expr>& a, const std::vector<Expr>& b) const {
    return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return analyzer_->can_prove_equal(x, y); });
  }

  /// `exprs` at `point`, with what the earlier stages computed in place of the loads of it.
  std::vector<Expr> forward(const std::vector<Expr>& exprs, const Point& point) {
    std::vector<Expr> values = substitute(exprs, point);
    for (Expr& value : values) {
      value = rewrite(value, [&](const Load& load) -> std::optional<Expr> {
        const Store* const result = result_in(load.buffer);
        if (!result) return std::nullopt;
        fits_ &= load.buffer == result->buffer && !load.mask && are_equal(load.indices, result->indices);
        return fits_ ? std::optional(result->value) : std::nullopt;
      });
    }
    return values;
  }

  void record(const std::vector<Store>& stores) {
    for (const Store& store : stores) fits_ &= !result_in(store.buffer);
    results_.insert(results_.end(), stores.begin(), stores.end());
  }

  void add(const Map& map, const Point& point) {
    std::vector<Store> stores;
    for (const Store& store : map.stores)
      stores.push_back({store.buffer, forward(store.indices, point), forward({store.value}, point)[0]});
    record(stores);
    const VarSet columns = variables_of(chain_.columns);
    if (std::ranges::none_of(point, [&](const auto& entry) { return uses_any(entry.second, columns); })) return;
    for (const Store& store : stores) per_point_.insert(store.buffer);
  }

  void add(const Reduction& reduction, const Point& point) {
    Pass sum{.terms = forward(reduction.terms, point),
             .identities = reduction.identities,
             .combine = reduction.combine,
             .join = reduction.combine};
    for (const Load& output : reduction.outputs) sum.totals.emplace_back(output.buffer->name, output.buffer->type);
    std::vector<Expr> starts = forward(reduction.starts, point);
    if (sum.identities.empty()) {
      Expr step;
      for (const Axis& axis : reduction.summed)
        step = step ? step * axis.extent + point.at(axis.var) : point.at(axis.var);
      keep_ties_as_written(sum, step ? step : int64(0), variables_of(chain_.columns), *analyzer_);
      add_presence(sum);
      starts.push_back(constant(kInt32, 1));
    }
    if (reduction.condition) {
      const Expr counts = forward({reduction.condition}, point)[0];
      for (size_t i = 0; i < sum.terms.size(); ++i)
        sum.terms[i] = if_then_else(counts, sum.terms[i], sum.identities[i]);
    }
    const std::vector<Expr> values = sum.combine(starts, {sum.totals.begin(), sum.totals.end()});
    std::vector<Store> stores;
    for (const Load& output : reduction.outputs)
      stores.push_back({output.buffer, forward(output.indices, point), values[stores.size()]});
    record(stores);

    const size_t pass = first_pass_for(sum.terms);
    chain_.passes.resize(std::max(chain_.passes.size(), pass + 1));
    merge(chain_.passes[pass], sum);
    totals_ += sum.totals.size();
  }

  /// Whether each element that may be both read and written is so by one thread only, which reads it first.
  bool keeps_inputs() const {
    bool keeps = true;
    const auto check = [&](const std::vector<Expr>& values, bool is_read_per_point) {
      const auto check_load = [&](const Load& load) {
        for (const Store& store : results_) {
          if (!stages_->may_overlap(load.buffer, store.buffer)) continue;
          const bool has_same_layout =
              load.buffer == store.buffer ||
              (load.buffer->data != store.buffer->data && are_equal(strides_of(load.buffer), strides_of(store.buffer)));
          keeps &= is_per_point(store) == is_read_per_point && has_same_layout &&
                   are_equal(load.indices, store.indices) && is_within_bounds(load, *analyzer_);
        }
      };
      for (const Expr& value : values) walk(value, check_load);
    };
    for (const Pass& pass : chain_.passes) check(pass.terms, true);
    for (const Store& store : results_) check(operands_of(store), is_per_point(store));
    return keeps;
  }

  Chain chain_;
  const Stages* stages_;
  Analyzer* analyzer_;
  std::vector<Store> results_;
  BufferSet per_point_;  // those of the results that are not stored once for each row
  size_t totals_ = 0;
  bool fits_ = true;
};

}  // namespace

bool Chain::must_be_in_order() const { return std::ranges::any_of(passes, &Pass::must_be_in_order); }

std::vector<Expr> Chain::point_values() const {
  std::vector<Expr> values;
  for (const Pass& pass : passes) {
    values.insert(values.end(), pass.terms.begin(), pass.terms.end());
    for (const Store& store : pass.stores) values.push_back(store.value);
  }
  return values;
}

int64_t Chain::kept_words() const {
  using ExprSet = std::unordered_set<Expr, ByStructure, ByStructure>;
  const VarSet along = variables_of(columns);
  const std::vector<Expr> values = point_values();
  auto later = values.begin();
  ExprSet known;
  int64_t most = 1;
  for (const Pass& pass : passes) {
    for (const Expr& term : pass.terms) walk(term, [&](const Expr& part) { known.insert(part); });
    later += std::ssize(pass.terms);
    int64_t words = 0;
    ExprSet seen;
    for (std::vector<Expr> pending(later, values.end()); !pending.empty();) {
      const Expr next = pending.back();
      pending.pop_back();
      if (next.effect() == Effect::none || !seen.insert(next).second) continue;
      if (!known.contains(next)) {
        for_each_operand(next, [&](const Expr& operand) { pending.push_back(operand); });
      } else if (uses_any(next, along)) {
        words += next.type().bits > 32 ? 2 : 1;
      }
    }
    most = std::max(most, words);
  }
  return most;
}

VarSet variables_of(const std::vector<Axis>& axes) {
  VarSet variables;
  for (const Axis& axis : axes) variables.insert(axis.var);
  return variables;
}

bool is_within_bounds(const Load& load, Analyzer& analyzer) {
  return std::ranges::equal(load.indices, load.buffer->shape, [&](const Expr& index, const Expr& extent) {
    return analyzer.can_prove(both(ge(index, 0), lt(index, cast(kInt64, extent))));
  });
}

std::variant<Chain, Declined> as_chain(const Stages& stages, Analyzer& analyzer) {
  const std::span<const Stage> near = stages.rest.first(std::min(stages.rest.size(), kMostStages));
  size_t first = 0;
  while (first + 1 < near.size() && near[first].map) ++first;
  const std::optional<Reduction>& reduction = near[first].reduction;
  if (!reduction && near[0].map) return Declined{"it is not a reduction, and leads to none"};
  if (!reduction)
    return Declined{"it is not a whole nest of loops around a reducer that may take its terms in any order"};
  const Declined apart{fmt::format("the reduction `{}` does not read it term by term", reduction->name)};
  const Chain frame{.rows = reduction->axes, .columns = reduction->summed};
  // A map is worth taking ahead of the reduction only if that saves reading it back.
  const std::optional<Map>& opening = near[0].map;
  if (opening && without_units(opening->axes).size() != frame.rows.size() + frame.columns.size()) return apart;

  Aligner aligner(frame, analyzer);
  std::vector<Point> points(first + 1);
  VarSet touched;
  const auto place = [&](const Stage& stage) {
    touched.insert(stage.use.read.begin(), stage.use.read.end());
    touched.insert(stage.use.written.begin(), stage.use.written.end());
    return aligner.place(stage);
  };
  for (size_t i = first + 1; i-- > 0;) {
    const std::optional<Point> point = i == first || meet(near[i].use.written, touched) ? place(near[i]) : std::nullopt;
    if (!point) return apart;
    points[i] = *point;
  }
  Draft draft(frame, stages, analyzer);
  for (size_t i = 0; i <= first; ++i) {
    if (!draft.take(near[i], points[i]))
      return Declined{fmt::format("it must be in memory before the reduction `{}` starts", reduction->name)};
  }
  for (const Stage& stage : near.subspan(first + 1)) {
    const std::optional<Point> point = meet(stage.use.read, touched) ? place(stage) : std::nullopt;
    Draft longer = draft;
    if (!point || !longer.take(stage, *point)) break;
    draft = std::move(longer);
  }
  return draft.finish();
}

}  // namespace treadle::reduce
