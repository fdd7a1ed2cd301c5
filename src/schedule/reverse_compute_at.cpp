// Moves a consumer into its producers' loop, in new loops over the box that one iteration writes.
//
//   for o, j in grid(4, 8):                      for o in range(4):
//     B[o * 8 + j] = f(o, j)              =>       for j in range(8): B[o * 8 + j] = f(o, j)
//   for i in range(32): C[i] = B[i]                for a in range(8): C[o * 8 + a] = B[o * 8 + a]
//
// The new loops are only a guess. What makes the step right is checked on the result: the same instances run, and each
// still comes after whatever it depends on.

#include <algorithm>

#include "arith/dependence.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "schedule/instances.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

/// The guards that splits have put on `write`, as conditions under which `read` is of an element that it stores.
Expr carried_guards(const Access& write, const Access& read, const VarSet& outer_loops, Analyzer& analyzer) {
  const VarSet inner_loops = write.loop_variables();
  VarSet unrelated = outer_loops;
  for (const Expr& index : write.indices) {
    for (const Var& var : variables_in(index)) unrelated.erase(var);
  }
  Expr carried;
  for (const Expr& part : conjuncts(write.guard)) {
    const auto* test = part.as<Binary>();
    if (!test || test->op != BinaryOp::lt || uses_any(test->b, inner_loops)) continue;
    if (uses_any(analyzer.simplify(test->a), unrelated)) continue;
    if (!uses_any(part, inner_loops)) {
      if (uses_any(part, outer_loops)) carried = both(carried, part);
      continue;
    }
    for (size_t axis = 0; axis < write.indices.size(); ++axis) {
      if (!write.indices[axis] || !read.indices[axis] || uses_any(read.indices[axis], read.loop_variables())) continue;
      const Expr offset = analyzer.simplify(test->a - write.indices[axis]);
      if (!uses_any(offset, inner_loops)) carried = both(carried, lt(read.indices[axis] + offset, test->b));
    }
  }
  return carried;
}

/// The instances of a block that can follow one iteration of a loop, and the first of its statements that they can.
struct Tile {
  Ranges ranges;
  Expr condition;
  size_t earliest = 0;  ///< 0: the loop produces nothing for the block
};

Tile tile_after(const Path& loop_path, const Interior& interior, Analyzer& analyzer) {
  VarSet outer_loops;
  for (const Stmt& stmt : loop_path) {
    if (const auto* loop = stmt.as<For>()) outer_loops.insert(loop->var);
  }
  Path body = loop_path;
  body.push_back(loop_path.back().as<For>()->body);
  const std::vector<Access> accesses = accesses_under(body, Scope::local, analyzer);
  VarMap<AccessList> lists = by_storage(accesses);

  Tile tile;
  for (const Access* read : interior.accesses()) {
    AccessList writes = lists[read->storage];
    std::erase_if(writes, [](const Access* access) { return !access->is_write; });
    if (read->is_write || writes.empty()) continue;
    tile.earliest = std::max(tile.earliest, place_of(*writes.back(), body.back()) + 1);
    std::erase_if(writes, [&](const Access* write) { return !write->buffer || write->buffer != read->buffer; });
    if (writes.empty()) continue;
    const size_t known = tile.ranges.size();
    tile.ranges.merge(interior.confined_to(*read, box_around(writes, analyzer)));
    if (tile.ranges.size() == known) continue;
    tile.condition = both(tile.condition, carried_guards(*writes.back(), *read, outer_loops, analyzer));
  }
  return tile;
}

/// The loops that run the same instances in each iteration.
VarSet spare_loops(const Access& instances) {
  VarSet spare;
  for (const LoopRange& loop : instances.loops) {
    const auto is_user = [&](const Expr& expr) { return uses(expr, loop.var); };
    if (is_constant(loop.extent, 1) || is_user(instances.guard)) continue;
    if (std::ranges::none_of(instances.indices, is_user)) spare.insert(loop.var);
  }
  return spare;
}

bool is_in_init(const Access& access) {
  return std::ranges::any_of(access.path, [&](const Stmt* step) {
    return step->as<Block>() && step->as<Block>()->init && access.is_inside(step->as<Block>()->init);
  });
}

/// Whether `write` stores, in later iterations of the loop over `var`, only elements that it stored in the first.
bool only_rewrites(const Access& write, const Var& var, Analyzer& analyzer) {
  if (!write.is_certain && !is_in_init(write)) return false;
  if (std::ranges::any_of(write.indices, [&](const Expr& index) { return !index || uses(index, var); })) return false;
  const Expr guard = write.guard ? write.guard : boolean(true);
  std::vector<Expr> conditions = conjuncts(guard);
  for (const LoopRange& loop : write.loops) {
    if (loop.extent && loop.var != var) conditions.push_back(lt(loop.var, loop.extent));
  }
  const auto guarded = analyzer.assume(guard);
  return std::ranges::all_of(conditions, [&](const Expr& part) {
    return !uses(part, var) || analyzer.can_prove(substitute(part, {{var, constant(var.type(), 0)}}));
  });
}

/// `passed` holds `nest`, and all else that used to run before it. Where they meet, that must still come first. If
/// `spare` loops repeat the nest, then it is only the last time that counts, but the elements that it reads must have
/// been written each time.
void require_same_order(const Stmt& passed, const Stmt& nest, const VarSet& spare, Dataflow& flow) {
  const std::vector<Access> accesses = accesses_in(passed, flow.analyzer());
  VarMap<AccessList> lists = by_storage(accesses);
  for (const Access& moved : accesses) {
    if (!moved.is_inside(nest)) continue;
    if (!spare.empty() && std::ranges::any_of(moved.indices, [](const Expr& index) { return !index; })) {
      throw flow.refusal("it might take an index of `{}` from values that are not final yet", moved.storage)
          .help("choose a loop outside `{}`", *spare.begin());
    }
    for (const Access* other : lists[moved.storage]) {
      if ((!moved.is_write && !other->is_write) || other->is_inside(nest)) continue;
      VarSet varying = moved.loop_variables();
      varying.merge(other->loop_variables());
      const std::optional<VarSet> pinned = pinned_variables(moved, *other, varying, flow.analyzer());
      if (!pinned) continue;
      const Site& site = other->path.back()->site();
      if (&moved < other) {
        throw flow
            .refusal("it would then come before a statement that {} `{}`", other->is_write ? "writes" : "reads",
                     moved.storage)
            .note(site, "here")
            .help("choose a loop around all of its producers");
      }
      for (size_t depth = 0; depth < common_loop_count(moved, *other); ++depth) {
        const Var& var = moved.loops[depth].var;
        if (pinned->contains(var)) continue;
        if (spare.contains(var) && !moved.is_write && only_rewrites(*other, var, flow.analyzer())) continue;
        throw flow
            .refusal("it may use an element of `{}` that another iteration of `{}` {}", moved.storage, var,
                     other->is_write ? "writes" : "reads")
            .note(site, "here")
            .help("choose a loop further out, or move the producer with compute_at instead");
      }
    }
  }
}

}  // namespace

void Schedule::reverse_compute_at(const BlockRef& ref, const LoopRef& loop_ref, bool preserve_unit_loops, int index) {
  const Path path = locate(ref);
  const Path loop_path = locate_beside(loop_ref, ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("move block `{}` back to loop `{}`", block.name, loop_ref.var));
  const size_t top = fork_between(path, loop_path, flow);
  const Stmt& fork = path[top - 1];
  const auto first = static_cast<ptrdiff_t>(place_of(loop_path, fork));
  const auto last = static_cast<ptrdiff_t>(place_of(path, fork));
  if (!fork.as<Seq>() || last < first) {
    throw flow.refusal("that loop does not come before it").help("compute_at moves a block to a later loop");
  }
  Analyzer& analyzer = flow.analyzer();
  const Interior interior(block, analyzer);
  interior.require_independence(flow);
  const Tile tile = tile_after(loop_path, interior, analyzer);
  if (tile.earliest == 0) {
    throw flow.refusal("nothing in that loop writes what it reads").help("choose a loop of one of its producers");
  }
  For loop = *loop_path.back().as<For>();
  const size_t latest = statements_of(loop.body).size();
  const size_t place = index == -1 ? latest : index == -2 ? tile.earliest : static_cast<size_t>(index);
  if (place < tile.earliest || place > latest) {
    throw flow.refusal("it can be statement {} to {} of the loop, so `index` cannot be {}", tile.earliest, latest,
                       index);
  }

  const Stmt nest = [&] {
    const SiteScope here(path.back().site());
    return nest_over(block, tile.ranges, preserve_unit_loops, analyzer, tile.condition);
  }();
  loop.body = inserted(loop.body, place, nest);
  std::vector<Stmt> members = statements_of(fork);
  {
    const SiteScope here(loop_path.back().site());
    members[first] = replaced({loop_path.begin() + static_cast<ptrdiff_t>(top), loop_path.end()}, loop);
  }
  members[last] = removed({path.begin() + static_cast<ptrdiff_t>(top), path.end()});
  const Stmt passed = sequence({members.begin() + first, members.begin() + last + 1});
  if (has_ordered_effects(passed, Leeway::output)) {
    throw flow.refusal("it would pass a jump, an assertion or a call whose order matters");
  }

  const Buffer domain = domain_of(block, block.iterators);
  const Access before = instances_in(path, top, block.iterators, domain, analyzer);
  const Path new_path = path_to_block(members[first], block.name);
  const Access after = instances_in(new_path, 0, block.iterators, domain, analyzer);
  const bool is_update = static_cast<bool>(interior.updated_output());
  for (const Var& var :
       {repeating_loop(block, before, is_update), repeating_loop(*new_path.back().as<Block>(), after, is_update)}) {
    if (!var) continue;
    throw flow.refusal("it updates its output, so it matters that loop `{}` repeats it", var)
        .help("choose a loop outside the producer's reduction");
  }
  if (!includes(after, before, analyzer) || !includes(before, after, analyzer)) {
    throw flow.refusal("the boxes that the iterations produce may not make up exactly its instances")
        .help("choose a spatial loop in which one iteration writes a whole box, and the block reads only that box");
  }
  require_same_order(passed, nest, spare_loops(after), flow);

  const Stmt body = replaced({path.begin(), path.begin() + static_cast<ptrdiff_t>(top)}, sequence(members));
  commit_checked(ref.function, body, flow.step());
}

}  // namespace treadle
