#include "rules/map.h"

#include <unordered_set>

#include "arith/dependence.h"
#include "arith/widen_indices.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/untangle_selects.h"
#include "rules/flat_buffers.h"
#include "rules/sink.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Reads the body of a nest as stores alone: lets are substituted, and `if c: B[i] = x` `else: B[i] = y` is one store.
class StoreReader : public Rewriter {
 public:
  std::optional<std::vector<Stmt>> read(const Stmt& stmt) {
    const SiteScope here(stmt.site());
    return with_stack_room([&] { return match(stmt, [&](const auto& node) { return read_node(node); }); });
  }

 private:
  using Stores = std::optional<std::vector<Stmt>>;

  static Stores read_node(const auto& /*other*/) { return std::nullopt; }

  Stores read_node(const Store& store) {
    const Store result{store.buffer, (*this)(store.indices), (*this)(store.value)};
    if (store.mask || store.value.type().is_vector() || result.value.effect() == Effect::writes) return std::nullopt;
    if (std::ranges::count(result.indices, Effect::writes, &Expr::effect) > 0) return std::nullopt;
    return std::vector<Stmt>{result};
  }

  Stores read_node(const Let& let) {
    if (let.value.effect() == Effect::writes) return std::nullopt;
    replace(let.var, (*this)(let.value));
    return read(let.body);
  }

  Stores read_node(const Block& block) {
    if (block.init || block.predicate || !block.allocations.empty() || !block.matches.empty()) return std::nullopt;
    for (const Iterator& iterator : block.iterators) replace(iterator.var, (*this)(iterator.binding));
    return read(block.body);
  }

  Stores read_node(const Seq& seq) {
    std::vector<Stmt> all;
    for (const Stmt& member : seq.body) {
      const Stores stores = read(member);
      if (!stores) return std::nullopt;
      all.insert(all.end(), stores->begin(), stores->end());
    }
    return all;
  }

  Stores read_node(const If& branch) {
    if (!branch.otherwise || branch.condition.effect() == Effect::writes) return std::nullopt;
    Stores then = read(branch.then);
    const Stores otherwise = read(branch.otherwise);
    if (!then || !otherwise || then->size() != otherwise->size()) return std::nullopt;
    for (size_t position = 0; position < then->size(); ++position) {
      Store a = *(*then)[position].as<Store>();
      const Store& b = *(*otherwise)[position].as<Store>();
      if (a.buffer != b.buffer || !identical(a.indices, b.indices)) return std::nullopt;
      a.value = if_then_else((*this)(branch.condition), a.value, b.value);
      (*then)[position] = a;
    }
    return then;
  }
};

bool points_are_independent(const Stmt& nest, const Map& map, Analyzer& analyzer) {
  const StorageUse use = storage_use(nest);
  if (map.stores.size() > 1) {
    const auto is_read = [&](const Var& data) { return use.read.contains(data); };
    if (use.written.size() < map.stores.size() || std::ranges::any_of(use.written, is_read)) return false;
  }
  const std::vector<Access> accesses = accesses_in(nest, analyzer);
  bool independent = true;
  for_each_conflict(all_of(accesses), {}, analyzer, [&](const Conflict& conflict) {
    const auto is_pinned = [&](const Axis& axis) {
      return conflict.pinned.contains(axis.var) || is_constant(axis.extent, 1);
    };
    return independent = std::ranges::all_of(map.axes, is_pinned);
  });
  return independent;
}

/// Writes `outer * inner.extent + inner` as `inner`, and notes any other use of the two.
class AxisMerger : public Rewriter {
 public:
  AxisMerger(const Axis& outer, const Axis& inner, Var merged, Analyzer& analyzer)
      : outer_(outer), inner_(inner), merged_(std::move(merged)), analyzer_(analyzer) {}

  bool has_failed = false;

 private:
  Expr rewrite(const Expr& expr) override {
    if (has_failed) return expr;
    if (expr.type() == kInt64 && expr.effect() == Effect::none) {
      const std::optional<Linear> by_inner = analyzer_.linear_in(expr, inner_.var);
      const std::optional<Linear> by_outer = by_inner ? analyzer_.linear_in(by_inner->base, outer_.var) : std::nullopt;
      if (by_outer) {
        has_failed = uses(by_inner->stride, outer_.var) ||
                     !analyzer_.can_prove_equal(by_outer->stride, by_inner->stride * inner_.extent);
        return by_outer->base + merged_ * by_inner->stride;
      }
    }
    has_failed = expr.same_as(outer_.var) || expr.same_as(inner_.var);
    return rewrite_children(expr);
  }

  const Axis& outer_;
  const Axis& inner_;
  Var merged_;
  Analyzer& analyzer_;
};

std::vector<Store> rewrite_stores(std::vector<Store> stores, FunctionRef<Expr(const Expr&)> change) {
  for (Store& store : stores) {
    store.indices = {change(store.indices[0])};
    store.value = change(store.value);
  }
  return stores;
}

void merge_neighbours(Map& map, Analyzer& analyzer) {
  for (size_t inner = map.axes.size() - 1; inner > 0; --inner) {
    const Axis merged{Var(map.axes[inner - 1].var.name() + "_" + map.axes[inner].var.name(), kInt64),
                      analyzer.simplify(element_count({map.axes[inner - 1].extent, map.axes[inner].extent}))};
    AxisMerger merger(map.axes[inner - 1], map.axes[inner], merged.var, analyzer);
    std::vector<Store> stores = rewrite_stores(map.stores, [&](const Expr& expr) { return merger(expr); });
    if (merger.has_failed) continue;
    analyzer.bind_range(merged.var, merged.extent);
    map.stores = std::move(stores);
    map.axes[inner - 1] = merged;
    map.axes.erase(map.axes.begin() + static_cast<ptrdiff_t>(inner));
  }
}

/// Sorts by the first output's strides, as far as those can be compared.
void order_by_output(Map& map, Analyzer& analyzer) {
  const auto is_faster = [&](const Axis& a, const Axis& b) {
    const Expr stride_a = pace_of(map.stores[0].indices[0], a, analyzer).stride;
    const Expr stride_b = pace_of(map.stores[0].indices[0], b, analyzer).stride;
    if (!stride_a || !stride_b) return false;
    return is_constant(stride_a, 1) || (as_int(stride_a) > 0 && analyzer.can_prove(lt(stride_a, stride_b)));
  };
  for (size_t sorted = 1; sorted < map.axes.size(); ++sorted) {
    for (size_t at = sorted; at > 0 && is_faster(map.axes[at - 1], map.axes[at]); --at) {
      std::swap(map.axes[at - 1], map.axes[at]);
    }
  }
}

}  // namespace

std::optional<Map> as_map(const Stmt& nest, const VarSet& sizes, Analyzer& analyzer) {
  std::vector<For> loops;
  VarSet counters;
  Stmt body = sink_lets(nest);
  for (; body.as<For>(); body = loops.back().body) {
    loops.push_back(*body.as<For>());
    const Expr& extent = loops.back().extent;
    // Two negative extents would have a positive product.
    if (extent.effect() != Effect::none || uses_any(extent, counters)) return std::nullopt;
    if (!analyzer.can_prove(ge(extent, 0))) loops.back().extent = maximum(extent, 0);
    counters.insert(loops.back().var);
  }
  const std::optional<std::vector<Stmt>> stores = StoreReader().read(body);
  if (!stores || stores->empty()) return std::nullopt;

  Stmt plain = sequence(*stores);
  bool has_vectors = false;
  walk(plain, [&](const Expr& expr) { has_vectors |= expr.type().is_vector() || expr.type().is_handle(); });
  if (has_vectors) return std::nullopt;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) plain = For{loop->var, loop->extent, plain};
  plain = untangle_selects(widen_indices(plain, sizes));

  Map map;
  for (body = plain; const auto* loop = body.as<For>(); body = Stmt(loop->body))
    map.axes.push_back({loop->var, loop->extent});
  for (const Stmt& store : statements_of(body)) {
    map.stores.push_back(*store.as<Store>());
    map.sites.push_back(store.site());
  }
  return points_are_independent(plain, map, analyzer) ? std::optional(std::move(map)) : std::nullopt;
}

Stmt FlatMap::declare_views(Stmt nest) const {
  for (const Buffer& view : views) nest = View{view, nest};
  return nest;
}

FlatMap flatten(const Map& map, Analyzer& analyzer) {
  FlatMap flat;
  VarMap<Expr> units;
  for (const Axis& axis : map.axes) {
    analyzer.bind_range(axis.var, axis.extent);
    if (is_constant(axis.extent, 1)) {
      units[axis.var] = int64(0);
    } else {
      flat.axes.push_back({axis.var, analyzer.simplify(axis.extent)});
    }
  }
  if (flat.axes.empty()) flat.axes.push_back({Var("i", kInt64), int64(1)});

  BufferFlattener buffers;
  for (const Store& store : map.stores) {
    flat.stores.push_back(
        {buffers.view_of(store.buffer), {buffers.index_of(store.buffer, store.indices)}, buffers(store.value)});
  }
  flat.sites = map.sites;
  flat.views = buffers.views;
  flat.has_strides = buffers.has_strides;
  const auto simplify_index = [&](const Load& load) -> std::optional<Expr> {
    if (load.indices[0].effect() != Effect::none) return std::nullopt;
    return Load{load.buffer, {analyzer.simplify(load.indices[0])}, load.mask};
  };
  flat.stores =
      rewrite_stores(flat.stores, [&](const Expr& expr) { return rewrite(substitute(expr, units), simplify_index); });
  for (Store& store : flat.stores) store.indices[0] = analyzer.simplify(store.indices[0]);
  order_by_output(flat, analyzer);
  merge_neighbours(flat, analyzer);
  return flat;
}

std::vector<Expr> loads_of(const Map& map) {
  std::vector<Expr> loads;
  std::unordered_set<Expr, ByStructure, ByStructure> seen;
  walk(sequence({map.stores.begin(), map.stores.end()}), [&](const Expr& expr) {
    if (expr.as<Load>() && seen.insert(expr).second) loads.push_back(expr);
  });
  return loads;
}

bool Pace::is_still() const { return is_constant(stride, 0); }
bool Pace::is_contiguous() const { return is_constant(stride, 1); }

Pace pace_of(const Expr& index, const Axis& axis, Analyzer& analyzer) {
  if (const std::optional<Linear> linear = analyzer.linear_in(index, axis.var)) return {.stride = linear->stride};
  int64_t group = 0;
  walk(index, [&](const Binary& node) {
    if (node.op == BinaryOp::floor_div && node.a.same_as(axis.var)) group = as_int(node.b).value_or(0);
  });
  if (group <= 1) return {};
  const Var whole("group", kInt64);
  const Var part("member", kInt64);
  analyzer.bind_range(whole, tiles_of(axis.extent, group));
  analyzer.bind_range(part, int64(group));
  const Expr grouped = analyzer.simplify(substitute(index, {{axis.var, whole * group + part}}));
  if (uses(grouped, part)) return {};
  const std::optional<Linear> linear = analyzer.linear_in(grouped, whole);
  return {group, linear ? linear->stride : Expr()};
}

std::optional<size_t> contiguous_axis(const Expr& index, const Map& map, Analyzer& analyzer) {
  for (size_t axis = map.axes.size(); axis-- > 0;) {
    if (pace_of(index, map.axes[axis], analyzer).is_contiguous()) return axis;
  }
  return std::nullopt;
}

bool is_divided_by_variable(const Expr& expr, const Axis& axis) {
  const auto* node = expr.as<Binary>();
  return node && is_division(node->op) && expr.type().is_integer() && !as_int(node->b) && uses(expr, axis.var);
}

int64_t useful_lanes(const Map& map, const Axis& axis, int64_t lanes, Analyzer& analyzer) {
  constexpr int64_t kMostLaneSteps = 16;
  constexpr int64_t kFewestLanes = 2;
  int64_t steps = 0;
  for (const Expr& load : loads_of(map)) {
    const Expr& index = load.as<Load>()->indices[0];
    const Pace pace = pace_of(index, axis, analyzer);
    const bool is_regular = pace.is_still() || pace.is_contiguous() || is_constant(pace.stride, -1) ||
                            (pace.stride && contiguous_axis(index, map, analyzer));
    steps += is_regular ? 0 : 1;
  }
  walk(stores_at(map, {}), [&](const Expr& expr) { steps += is_divided_by_variable(expr, axis) ? 1 : 0; });
  while (lanes > kFewestLanes && lanes * steps > kMostLaneSteps) lanes /= 2;
  return lanes;
}

Expr point_count(const std::vector<Axis>& axes) {
  std::vector<Expr> extents;
  extents.reserve(axes.size());
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return element_count(extents);
}

VarMap<Expr> point_at(const std::vector<Axis>& axes, const Expr& position) {
  VarMap<Expr> point;
  Expr rest = position;
  for (size_t axis = axes.size(); axis-- > 0;) {
    point[axes[axis].var] = axis == 0 ? rest : floor_mod(rest, axes[axis].extent);
    rest = floor_div(rest, axes[axis].extent);
  }
  return point;
}

Stmt stores_at(const Map& map, const VarMap<Expr>& point) {
  std::vector<Stmt> stores;
  for (size_t position = 0; position < map.stores.size(); ++position) {
    const SiteScope here(map.sites[position]);
    stores.emplace_back(map.stores[position]);
  }
  return substitute(sequence(stores), point);
}

}  // namespace treadle
