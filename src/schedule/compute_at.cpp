// Moves a producer into its consumers' loop, in new loops over just the box that one iteration reads.
//
//   for i in range(32): B[i] = f(i)              for o in range(4):
//   for o, j in grid(4, 8):               =>       for a in range(8): B[o * 8 + a] = f(o * 8 + a)
//     C[o * 8 + j] = B[o * 8 + j]                  for j in range(8): C[o * 8 + j] = B[o * 8 + j]
//
// Each instance must make its own elements from inputs that stay the same, so it can run again, or not at all.

#include <algorithm>

#include "arith/coverage.h"
#include "arith/inits.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "schedule/instances.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

/// The ranges of the iterators that produce what one run of the end of `body` reads.
Ranges needed_ranges(const Interior& interior, const Path& body, Analyzer& analyzer) {
  std::vector<Ranges> wanted;
  for (const Access* write : interior.accesses()) {
    if (!write->is_write) continue;
    const std::vector<Access> accesses = accesses_under(body, write->buffer->scope, analyzer);
    const AccessList readers = by_storage(accesses)[write->storage];
    if (!readers.empty()) wanted.push_back(interior.touching(*write, box_around(readers, analyzer)));
  }
  Ranges hull;
  for (const auto& [var, first] : wanted.front()) {
    std::vector<Access> ends;
    for (Ranges& ranges : wanted) {
      for (const Expr& end : {ranges[var].min, ranges[var].max}) ends.push_back({.indices = {end}});
    }
    if (const auto interval = touched_interval(all_of(ends), 0, {}, analyzer)) hull[var] = *interval;
  }
  return hull;
}

/// Whether each element that `path[top]` computes gets each step in the reduce iterators' domains, once.
bool takes_every_step(const Path& path, size_t top, Analyzer& analyzer) {
  const Block& block = *path.back().as<Block>();
  std::vector<Iterator> iterators = block.iterators;
  const VarSet steps = reduction_loops(path);
  const VarSet mixed = mixed_variables(block);
  const bool is_mixed = std::ranges::any_of(steps, [&](const Var& var) { return mixed.contains(var); });
  if (!is_mixed) std::erase_if(iterators, [](const Iterator& iterator) { return iterator.kind != IterKind::reduce; });
  if (iterators.empty()) return true;

  Access instances = instances_in(path, top, iterators, domain_of(block, iterators), analyzer);
  if (repeating_loop(block, instances, false)) return false;
  if (!is_mixed) {
    std::erase_if(instances.loops, [&](const LoopRange& loop) { return !steps.contains(loop.var); });
    for (const Expr& part : conjuncts(std::exchange(instances.guard, {}))) {
      if (uses_any(part, steps)) instances.guard = both(instances.guard, part);
    }
  }
  return is_whole_domain(instances, analyzer);
}

/// Whether `nest` runs only instances that `path[top]` does.
bool runs_nothing_new(const Path& path, size_t top, const Stmt& nest, Analyzer& analyzer) {
  const Block& block = *path.back().as<Block>();
  const Buffer domain = domain_of(block, block.iterators);
  return includes(instances_in(path, top, block.iterators, domain, analyzer),
                  instances_in(path_to_block(nest, block.name), 0, block.iterators, domain, analyzer), analyzer);
}

}  // namespace

void Schedule::compute_at(const BlockRef& ref, const LoopRef& loop_ref, bool preserve_unit_loops, int index) {
  const Path path = locate(ref);
  const Path loop_path = locate_beside(loop_ref, ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("compute block `{}` at loop `{}`", block.name, loop_ref.var));
  const size_t top = fork_between(path, loop_path, flow);
  const AccessList readers = flow.readers_of(path.back());
  if (readers.empty()) throw flow.refusal("nothing reads its output");
  For loop = *loop_path.back().as<For>();
  for (const Access* reader : readers) {
    if (reader->is_inside(loop.body)) continue;
    throw flow.refusal("`{}` is also read outside that loop", reader->storage)
        .note(reader->path.back()->site(), "here")
        .help("choose a loop around all of its consumers, or give this one its own copy with cache_read");
  }
  Analyzer& analyzer = flow.analyzer();
  const Interior interior(block, analyzer);
  interior.require_independence(flow);
  if (const Var output = interior.updated_output()) throw flow.refusal("it reads `{}` before writing it", output);
  flow.require_stable_inputs(path.back(), readers);

  const size_t latest = place_of(*readers.front(), loop.body);
  if (index < -2 || index > static_cast<int>(latest)) {
    throw flow.refusal("its first consumer is statement {} of the loop, so `index` cannot be {}", latest, index);
  }
  Path body = loop_path;
  body.push_back(loop.body);
  const Stmt nest = [&] {
    const SiteScope here(path.back().site());
    const Ranges ranges = without_long(needed_ranges(interior, body, analyzer), block, analyzer);
    return nest_over(block, ranges, preserve_unit_loops, analyzer);
  }();
  // An element that was never computed has no value to keep, so any instance that is safe to run may be added.
  if (!takes_every_step(path, top, analyzer) ||
      (!interior.stays_in_bounds() && !runs_nothing_new(path, top, nest, analyzer))) {
    throw flow.refusal("its loops and predicate may not cover the domains of its iterators")
        .help("move the block before changing its loops, and put conditions in its body");
  }

  loop.body = inserted(loop.body, index == -1 ? latest : std::max(index, 0), nest);
  const Stmt after = [&] {
    const SiteScope here(loop_path.back().site());
    return replaced(path_to_loop(removed(path), loop.var), loop);
  }();
  commit_checked(ref.function, after, flow.step());
}

}  // namespace treadle
