#include "rules/bound_loops.h"

#include <algorithm>
#include <ranges>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "schedule/tree.h"

namespace treadle {
namespace {

Stmt under(const std::vector<For>& loops, Stmt body) {
  for (For loop : std::views::reverse(loops)) {
    loop.body = body;
    body = loop;
  }
  return body;
}

/// Takes the outermost loops off `body` while `is_wanted`.
std::vector<For> peel(Stmt& body, bool (*is_wanted)(const For&)) {
  std::vector<For> loops;
  while (body.as<For>() && is_wanted(*body.as<For>())) {
    loops.push_back(*body.as<For>());
    body = std::exchange(loops.back().body, {});
  }
  return loops;
}

bool is_over_blocks(const For& loop) { return loop.is_launched() && is_block_axis(loop.axis); }
bool is_serial(const For& loop) { return loop.kind == LoopKind::serial; }

VarSet variables_of(const std::vector<For>& loops) {
  VarSet variables;
  for (const For& loop : loops) variables.insert(loop.var);
  return variables;
}

/// Shortens one of the loops so that `guard` always holds, if it is a bound on that loop alone.
bool absorb(const Expr& guard, std::vector<For>& loops, VarSet moving, Analyzer& analyzer) {
  const auto* test = guard.as<Binary>();
  if (!test || test->op != BinaryOp::lt) return false;
  moving.merge(variables_of(loops));
  for (For& loop : loops) {
    const std::optional<Linear> room = analyzer.linear_in(test->b - test->a, loop.var);
    if (!room || !is_constant(room->stride, -1) || uses_any(room->base, moving)) continue;
    loop.extent = analyzer.simplify(minimum(loop.extent, cast(loop.var.type(), room->base)));
    return true;
  }
  return false;
}

/// A perfect nest around a block, with an iterator for each loop. The outer variables move into the block's body.
/// Any other statement stays as it is. Nothing if a guard is left.
Stmt normalised(const Stmt& stage, const VarSet& outer, Analyzer& analyzer) {
  const SiteScope here(stage.site());
  Stmt body = stage;
  std::vector<For> loops = peel(body, is_serial);
  const auto* block = body.as<Block>();
  if (!block || !block->allocations.empty() || !block->matches.empty()) return stage;
  for (const Expr& guard : conjuncts(block->predicate)) {
    if (!analyzer.can_prove(guard) && !absorb(guard, loops, outer, analyzer)) return {};
  }
  Block plain{.name = block->name};
  VarMap<Expr> own;
  for (const For& loop : loops) {
    std::set<IterKind> kinds;
    for (const Iterator& iterator : block->iterators) {
      if (uses(iterator.binding, loop.var)) kinds.insert(iterator.kind);
    }
    if (kinds.empty() && is_constant(loop.extent, 1)) continue;
    if (kinds.size() != 1) return stage;
    plain.iterators.push_back({Var("v" + loop.var.name(), loop.var.type()), loop.extent, loop.var, *kinds.begin()});
    own[loop.var] = plain.iterators.back().var;
  }
  VarMap<Expr> values;
  for (const Iterator& iterator : block->iterators) {
    if (iterator.kind != IterKind::spatial && uses_any(iterator.binding, outer)) return stage;
    values[iterator.var] = substitute(iterator.binding, own);
  }
  if (block->init) plain.init = substitute(block->init, values);
  plain.body = substitute(block->body, values);
  return under(loops, plain);
}

/// Gives the loops from `first` on a last iteration of their own, until no guards are left.
bool add_parts(std::vector<For> loops, const Stmt& body, size_t first, Analyzer& analyzer,
               std::vector<BoundNest>& parts) {
  analyzer.bind_all(under(loops, body));
  BoundNest whole{loops};
  for (const Stmt& stage : statements_of(body))
    whole.stages.push_back(normalised(stage, variables_of(loops), analyzer));
  if (std::ranges::all_of(whole.stages, [](const Stmt& stage) { return static_cast<bool>(stage); })) {
    parts.push_back(std::move(whole));
    return true;
  }
  Expr guards = boolean(true);
  walk(body, [&](const Block& block) { guards = block.predicate ? both(guards, block.predicate) : guards; });
  while (first < loops.size() && !uses(guards, loops[first].var)) ++first;
  if (first == loops.size()) return false;

  const Expr last = analyzer.simplify(loops[first].extent - 1);
  const auto add = [&](const Expr& extent, bool is_last) {
    std::vector<For> copies = loops;
    VarMap<Expr> values;
    for (For& copy : copies) {
      const Var var(copy.var.name(), copy.var.type());
      values[std::exchange(copy.var, var)] = var;
    }
    copies[first].extent = extent;
    if (is_last) values[loops[first].var] = last;
    return is_constant(extent, 0) || add_parts(copies, fresh_copy(body, values), first + 1, analyzer, parts);
  };
  return add(last, false) && add(analyzer.simplify(minimum(loops[first].extent, 1)), true);
}

/// Adds `loop` to a kernel's indices. If its axis is in use, each iteration gets a run of blocks along that.
void add_index(const For& loop, Launch& kernel) {
  const Var own(loop.var.name(), loop.var.type());
  kernel.body = substitute(kernel.body, {{loop.var, own}});
  const auto taken = std::ranges::find(kernel.indices, loop.axis, &ThreadIndex::axis);
  if (taken == kernel.indices.end()) {
    kernel.indices.push_back({loop.axis, own, loop.extent});
    std::ranges::sort(kernel.indices, {}, &ThreadIndex::axis);
    return;
  }
  const Var block("block", kInt64);
  const Expr run = cast(kInt64, taken->extent);
  kernel.body = Let{own, cast(own.type(), floor_div(block, run)),
                    Let{taken->var, cast(taken->var.type(), floor_mod(block, run)), kernel.body}};
  *taken = {loop.axis, block, cast(kInt64, loop.extent) * run};
}

}  // namespace

Stmt BoundNest::launch(const Stmt& kernels) const {
  const VarSet outer = variables_of(loops);
  const auto is_same_in_all = [&](const Stmt& stmt) {
    return std::ranges::none_of(variables_in(stmt), [&](const Var& var) { return outer.contains(var); });
  };
  Stmt body = kernels;
  std::vector<For> own = peel(body, is_over_blocks);
  if (own.empty() && !kernels.as<Launch>()) {
    bool fits = !kernels.as<Allocate>() && !kernels.as<For>() && !kernels.as<Store>() &&
                is_same_in_all(map_children(kernels, [](const Stmt&) { return no_op(); }));
    const Stmt result = map_children(kernels, [&](const Stmt& child) {
      const Stmt launched = fits ? launch(child) : Stmt();
      fits = static_cast<bool>(launched);
      return fits ? launched : child;
    });
    return fits ? result : Stmt();
  }

  Launch kernel = own.empty() ? *kernels.as<Launch>() : Launch{.body = body};
  for (const For& loop : own) kernel.indices.push_back({loop.axis, loop.var, loop.extent});
  if (std::ranges::any_of(kernel.indices, [&](const ThreadIndex& index) { return uses_any(index.extent, outer); }))
    return {};
  for (const For& loop : loops) add_index(loop, kernel);
  if (own.empty()) return kernel;
  own.clear();
  for (const auto& [axis, var, extent] : kernel.indices) own.push_back({var, extent, {}, LoopKind::thread, axis});
  return under(own, kernel.body);
}

std::vector<BoundNest> as_bound_nests(const Stmt& nest, Analyzer& analyzer) {
  Stmt body = nest;
  const std::vector<For> loops = peel(body, is_over_blocks);
  if (loops.empty()) return {};
  std::set<ThreadAxis> axes;
  bool is_plain = !jumps_out(body);
  for (const For& loop : loops)
    is_plain &= axes.insert(loop.axis).second && !uses_any(loop.extent, variables_of(loops));
  walk(
      body, [&](const For& loop) { is_plain &= is_serial(loop); },
      [&](const Store& store) { is_plain &= store.buffer->scope == Scope::global; });
  std::vector<BoundNest> parts;
  return is_plain && add_parts(loops, body, 0, analyzer, parts) ? parts : std::vector<BoundNest>();
}

}  // namespace treadle
