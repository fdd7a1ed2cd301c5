#include "rules/stage.h"

#include <algorithm>
#include <ranges>

#include "arith/widen_indices.h"
#include "ir/operators.h"
#include "ir/substitute.h"
#include "ir/untangle_selects.h"

namespace treadle {
namespace {

/// The value that `init` gives each output, if it does nothing else.
std::optional<std::vector<Expr>> starts_of(const Stmt& init, const std::vector<Load>& outputs) {
  std::vector<Expr> starts(outputs.begin(), outputs.end());
  if (!init) return starts;
  const VarSet written = storage_use(init).written;
  for (const Stmt& stmt : statements_of(init)) {
    const auto* store = stmt.as<Store>();
    if (!store || store->mask || store->value.effect() == Effect::writes) return std::nullopt;
    const auto output = std::ranges::find(outputs, store->buffer, &Load::buffer);
    const auto is_written = [&](const Var& data) { return written.contains(data); };
    if (output == outputs.end() || !identical(output->indices, store->indices) ||
        std::ranges::any_of(storage_use(store->value).read, is_written)) {
      return std::nullopt;
    }
    starts[output - outputs.begin()] = store->value;
  }
  return starts;
}

/// The block under a perfect nest of loops, each of which gives one of its iterators.
struct BlockNest {
  const Block* block = nullptr;
  std::vector<For> spatial;
  std::vector<For> summed;
  VarMap<Expr> bindings;

  static std::optional<BlockNest> of(const Stmt& nest, Analyzer& analyzer) {
    VarMap<For> loops;
    VarSet counters;
    const Stmt* body = &nest;
    for (; const auto* loop = body->as<For>(); body = &loop->body) {
      if (loop->extent.effect() != Effect::none || uses_any(loop->extent, counters)) return std::nullopt;
      counters.insert(loop->var);
      const Expr extent = analyzer.can_prove(ge(loop->extent, 0)) ? loop->extent : maximum(loop->extent, 0);
      loops.emplace(loop->var, For{loop->var, extent});
    }
    BlockNest result{body->as<Block>()};
    if (!result.block || result.block->predicate) return std::nullopt;
    for (const Iterator& iterator : result.block->iterators) {
      const auto loop = loops.find(Var::from(iterator.binding));
      const bool is_unit = loop == loops.end() ? is_constant(iterator.binding, 0) : is_constant(loop->second.extent, 1);
      if (iterator.kind > IterKind::reduce || (loop == loops.end() && !is_unit)) return std::nullopt;
      result.bindings[iterator.var] = is_unit ? constant(iterator.var.type(), 0) : iterator.binding;
      if (loop == loops.end()) continue;
      if (!is_unit) (iterator.kind == IterKind::reduce ? result.summed : result.spatial).push_back(loop->second);
      loops.erase(loop);
    }
    const auto is_unit = [](const auto& entry) { return is_constant(entry.second.extent, 1); };
    return std::ranges::all_of(loops, is_unit) ? std::optional(std::move(result)) : std::nullopt;
  }
};

Stmt under(const std::vector<For>& loops, Stmt body) {
  for (const For& loop : std::views::reverse(loops)) body = For{loop.var, loop.extent, body};
  return body;
}

}  // namespace

std::optional<Reduction> as_reduction(const Stmt& nest, const VarSet& sizes, Analyzer& analyzer) {
  const std::optional<BlockNest> found = BlockNest::of(nest, analyzer);
  if (!found || std::ranges::count(found->block->iterators, IterKind::reduce, &Iterator::kind) == 0)
    return std::nullopt;
  const std::optional<Accumulation> sum = recognise_accumulation(*found->block).accumulation;
  const std::optional<std::vector<Expr>> starts = sum ? starts_of(found->block->init, sum->outputs) : std::nullopt;
  if (!sum || !starts) return std::nullopt;

  // As stores, the parts can be widened together, and tested as a map is.
  std::vector<Stmt> firsts;
  std::vector<Stmt> parts;
  for (size_t i = 0; i < starts->size(); ++i) {
    firsts.emplace_back(Store{sum->outputs[i].buffer, sum->outputs[i].indices, (*starts)[i]});
  }
  for (const Expr& part : sum->terms) parts.emplace_back(Evaluate{part});
  if (sum->condition) parts.emplace_back(Evaluate{sum->condition});
  const auto cleared = [](const Stmt& first) -> Stmt {
    const Store& store = *first.as<Store>();
    return Store{store.buffer, store.indices, constant(store.value.type(), 0)};
  };
  const auto zeros = firsts | std::views::transform(cleared);
  const Stmt outputs = under(found->spatial, substitute(sequence({zeros.begin(), zeros.end()}), found->bindings));
  Stmt whole = under(found->spatial,
                     substitute(sequence({sequence(firsts), under(found->summed, sequence(parts))}), found->bindings));
  bool is_plain = true;
  walk(whole, [&](const Expr& expr) { is_plain &= expr.type().is_scalar() && !expr.type().is_handle(); });
  const VarSet steps = [&] {
    VarSet vars;
    for (const For& loop : found->summed) vars.insert(loop.var);
    return vars;
  }();
  const auto moves = [&](const Expr& start) { return uses_any(substitute(start, found->bindings), steps); };
  if (!is_plain || std::ranges::any_of(*starts, moves) || !as_map(outputs, sizes, analyzer)) return std::nullopt;

  Reduction reduction{
      .name = found->block->name, .site = nest.site(), .combine = sum->combine, .identities = sum->identities};
  whole = untangle_selects(widen_indices(whole, sizes));
  walk(
      whole,
      [&](const Store& store) {
        reduction.outputs.push_back({store.buffer, store.indices});
        reduction.starts.push_back(store.value);
      },
      [&](const Evaluate& part) { reduction.terms.push_back(part.value); },
      [&](const For& loop) {  // innermost first
        std::vector<Axis>& axes = reduction.summed.size() < steps.size() ? reduction.summed : reduction.axes;
        axes.insert(axes.begin(), {loop.var, loop.extent});
      });
  if (sum->condition) {
    reduction.condition = reduction.terms.back();
    reduction.terms.pop_back();
  }
  return reduction;
}

bool Stages::is_needed_after(const Buffer& buffer, size_t count) const {
  const auto touches = [&](const Stage& stage) {
    return stage.use.read.contains(buffer->data) || stage.use.written.contains(buffer->data);
  };
  return !temporaries.contains(buffer) || std::ranges::any_of(rest.subspan(count), touches);
}

bool Stages::may_overlap(const Buffer& a, const Buffer& b) const {
  const auto is_open = [&](const Buffer& buffer) { return !buffer->is_exclusive && parameters.contains(buffer->data); };
  return a->data == b->data || (is_open(a) && is_open(b));
}

}  // namespace treadle
