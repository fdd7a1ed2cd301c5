// The primitives that put a block before its consumers, in new loops over just the box that they read.

#include <algorithm>

#include "arith/coverage.h"
#include "arith/dependence.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "schedule/dataflow.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

/// `block` in new loops that take each iterator over its range, or over its whole domain if it has none. Whatever of a
/// range lies outside the domain is guarded.
Stmt nest_over(Block block, const VarMap<Interval>& ranges, bool keeps_unit_loops, Analyzer& analyzer) {
  std::vector<For> loops;
  block.predicate = {};
  for (Iterator& iterator : block.iterators) {
    const DataType type = iterator.var.type();
    Expr start = constant(type, 0);
    Expr extent = iterator.extent;
    if (const auto range = ranges.find(iterator.var); range != ranges.end()) {
      const Expr length = analyzer.simplify(cast(type, range->second.max) - cast(type, range->second.min) + 1);
      if (!analyzer.can_prove(ge(length, extent))) {
        start = analyzer.simplify(cast(type, range->second.min));
        extent = length;
      }
    }
    iterator.binding = start;
    if (keeps_unit_loops || !is_constant(extent, 1)) {
      loops.push_back({.var = Var(fmt::format("ax{}", loops.size()), type), .extent = extent});
      analyzer.bind_range(loops.back().var, extent);
      iterator.binding = start + loops.back().var;
    }
    for (const Expr& bound : {le(constant(type, 0), iterator.binding), lt(iterator.binding, iterator.extent)}) {
      if (!analyzer.can_prove(bound)) block.predicate = both(block.predicate, bound);
    }
  }
  Stmt nest = block;
  for (size_t i = loops.size(); i-- > 0;) nest = For{.var = loops[i].var, .extent = loops[i].extent, .body = nest};
  return nest;
}

/// The loops that run while `readers` use one copy of their buffer inside the first `depth` of them.
VarSet running_loops(const AccessList& readers, size_t depth, Scope scope) {
  VarSet vars;
  for (const Access* reader : readers) {
    vars.merge(reader->loop_variables(depth));
    for (const Stmt* step : reader->path) {
      const auto* loop = step->as<For>();
      if (loop && is_shared(scope) && loop->kind == LoopKind::thread && !is_block_axis(loop->axis))
        vars.insert(loop->var);
    }
  }
  return vars;
}

size_t loop_count(const Path& path) {
  return std::ranges::count_if(path, [](const Stmt& stmt) { return stmt.as<For>() != nullptr; });
}

/// `body` with `stmt` before its `place`th statement.
Stmt inserted(const Stmt& body, size_t place, const Stmt& stmt) {
  std::vector<Stmt> members = statements_of(body);
  members.insert(members.begin() + static_cast<ptrdiff_t>(place), stmt);
  return sequence(members);
}

size_t place_of(const Access& access, const Stmt& body) {
  const std::vector<Stmt> members = statements_of(body);
  return std::ranges::find_if(members, [&](const Stmt& member) { return access.is_inside(member); }) - members.begin();
}

/// The iterator along each axis of the block's outputs. Refuses unless each instance makes its own elements from
/// nothing, so that any instance can be run again, or not at all.
BufferMap<std::vector<Var>> output_axes(const Stmt& stmt, Dataflow& flow) {
  Block block = *stmt.as<Block>();
  const std::vector<Iterator> iterators = std::exchange(block.iterators, {});
  block.predicate = {};
  const Stmt inside = block;
  if (has_ordered_effects(inside)) throw flow.refusal("it holds a jump, an assertion or a call with effects");
  Analyzer analyzer(Arithmetic::indices);
  const std::vector<Access> accesses = accesses_in(inside, analyzer);

  BufferMap<std::vector<Var>> axes;
  for (const auto& [storage, list] : by_storage(accesses)) {
    const Access& first = *list.front();
    if (first.owner || std::ranges::none_of(list, &Access::is_write)) continue;
    const auto is_same_element = [&](const Access* access) { return identical(access->indices, first.indices); };
    if (!first.is_write || !std::ranges::all_of(list, is_same_element)) {
      throw flow.refusal("it reads `{}` before writing it, or touches several of its elements", storage);
    }
    std::vector<Var>& vars = axes[first.buffer];
    vars.resize(first.indices.size());
    for (const Iterator& iterator : iterators) {
      const auto axis =
          std::ranges::find_if(first.indices, [&](const Expr& index) { return index.same_as(iterator.var); });
      const bool is_index = axis != first.indices.end();
      if (is_index) vars[axis - first.indices.begin()] = iterator.var;
      if (is_constant(iterator.extent, 1) || iterator.kind == (is_index ? IterKind::spatial : IterKind::reduce))
        continue;
      throw flow.refusal("iterator `{}` is neither a spatial index of `{}` nor a reduction", iterator.var, storage);
    }
  }
  return axes;
}

/// New loops come from the iterators' domains, so the present loops and predicate must not leave any of those out. A
/// block that is already under another's loops may have been given only part of a spatial domain.
void require_whole_domain(const Path& path, Dataflow& flow) {
  const Block& block = *path.back().as<Block>();
  BufferInfo domain{.name = block.name, .type = kBool};
  for (const Iterator& iterator : block.iterators) domain.shape.push_back(iterator.extent);
  Access instances{.buffer = Buffer(std::move(domain)), .guard = block.predicate};
  size_t top = path.size() - 1;
  while (top > 0 && path[top - 1].as<For>()) --top;
  for (size_t depth = top; depth + 1 < path.size(); ++depth) {
    instances.loops.push_back({path[depth].as<For>()->var, path[depth].as<For>()->extent});
  }

  VarSet outer_loops;
  for (size_t depth = scope_depth(path); depth < top; ++depth) {
    if (const auto* loop = path[depth].as<For>()) outer_loops.insert(loop->var);
    if (path[depth].as<If>() || path[depth].as<While>()) throw flow.refusal("it runs under a condition");
  }
  Access wanted{.buffer = instances.buffer, .guard = block.predicate};
  bool is_pure = block.predicate.effect() == Effect::none;
  for (const Iterator& iterator : block.iterators) {
    const bool is_tile = iterator.kind == IterKind::spatial && uses_any(iterator.binding, outer_loops);
    instances.indices.push_back(iterator.binding);
    wanted.indices.push_back(is_tile ? iterator.binding : Expr());
    is_pure &= iterator.binding.effect() == Effect::none;
  }
  if (outer_loops.empty()) wanted.guard = {};
  if (!is_pure || !covers(instances, instances.loop_variables(), wanted, flow.analyzer())) {
    throw flow.refusal("its loops and predicate may not cover the domains of its iterators")
        .help("move the block before changing its loops, and put conditions in its body");
  }
}

/// The ranges of the iterators that produce what `readers` read in one iteration of the `depth`th loop around them.
VarMap<Interval> needed_ranges(const BufferMap<std::vector<Var>>& axes, const AccessList& readers, size_t depth,
                               Analyzer& analyzer) {
  // Each read becomes one of a buffer with an axis for each iterator, so that all outputs are taken together.
  VarMap<std::vector<Access>> uses_of;
  VarSet running;
  for (const Access* reader : readers) {
    running.merge(running_loops({reader}, depth, reader->buffer->scope));
    const std::vector<Var>& vars = axes.at(reader->buffer);
    for (size_t axis = 0; axis < vars.size(); ++axis) {
      if (vars[axis]) uses_of[vars[axis]].push_back({.indices = {reader->indices[axis]}});
    }
  }
  VarMap<Interval> ranges;
  for (const auto& [var, accesses] : uses_of) {
    if (const auto interval = touched_interval(all_of(accesses), 0, running, analyzer)) ranges[var] = *interval;
  }
  return ranges;
}

Block copy_block(const std::string& name, const Buffer& from, const Buffer& to) {
  Block block{.name = name};
  std::vector<Expr> indices;
  for (const Expr& extent : from->shape) {
    const Var var(fmt::format("v{}", indices.size()), extent.type());
    block.iterators.push_back({.var = var, .extent = extent});
    indices.push_back(var);
  }
  block.body = Store{.buffer = to, .indices = indices, .value = Load{from, indices}};
  return block;
}

/// The path to the innermost statement that holds all of `accesses`.
Path common_body(const AccessList& accesses) {
  const std::vector<const Stmt*>& first = accesses.front()->path;
  size_t length = first.size();
  for (const Access* access : accesses) {
    length = std::min<size_t>(length, std::ranges::mismatch(first, access->path).in1 - first.begin());
  }
  Path path;
  for (size_t depth = 0; depth < length; ++depth) path.push_back(*first[depth]);
  return path;
}

}  // namespace

BlockRef Schedule::cache_read(const BlockRef& ref, int read_index, Scope scope,
                              const std::vector<BlockRef>& consumers) {
  const Path path = locate(ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("cache input {} of block `{}`", read_index, block.name));
  const std::vector<Region> reads = reads_of(block);
  if (read_index < 0 || read_index >= std::ssize(reads)) throw flow.refusal("it has {} inputs", reads.size());
  const size_t owner_depth = scope_depth(path);
  if (path.size() == 1 || !path[owner_depth].as<Block>())
    throw flow.refusal("there is no block around it to own the copy");
  const Stmt& owner = path[owner_depth];
  const Buffer& source = reads[read_index].buffer;

  AccessList writes;
  for (const Access* access : flow.to(source->data)) {
    if (access->is_write && access->is_inside(owner)) writes.push_back(access);
  }
  std::vector<Stmt> candidates = consumers.empty() ? child_blocks(owner) : std::vector<Stmt>();
  for (const BlockRef& consumer : consumers) candidates.push_back(get(consumer));
  std::set<std::string> redirected;
  AccessList readers;
  for (const Access* access : flow.to(source->data)) {
    if (access->is_write || access->buffer != source || !access->is_inside(owner)) continue;
    const auto reader = std::ranges::find_if(candidates, [&](const Stmt& stmt) { return access->is_inside(stmt); });
    if (reader == candidates.end()) continue;
    const bool is_after_writes = writes.empty() || (writes.back() < access && !writes.back()->is_inside(*reader));
    if (is_after_writes) {
      readers.push_back(access);
      redirected.insert(reader->as<Block>()->name);
    } else if (!consumers.empty() || reader->same_as(path.back())) {
      throw flow.refusal("`{}` is still being written when block `{}` reads it", source, reader->as<Block>()->name)
          .note(writes.back()->path.back()->site(), "it is written here");
    }
  }
  if (readers.empty()) throw flow.refusal("no block really reads `{}`", source);

  // The copy goes as far out as the last write allows.
  Path site(path.begin(), path.begin() + static_cast<ptrdiff_t>(owner_depth) + 1);
  site.push_back(owner.as<Block>()->body);
  if (!writes.empty()) site = common_body({writes.back(), readers.front()});
  if (!writes.empty() && !site.back().as<Seq>())
    throw flow.refusal("there is no place between its writer and its reader");
  if (!std::ranges::all_of(readers, [&](const Access* reader) { return reader->is_inside(site.back()); })) {
    throw flow.refusal("its readers are not all in the loop that writes `{}`", source).help("name the consumer blocks");
  }

  const std::string name = unused_block_name(ref.function, fmt::format("{}_{}", source->name, scope));
  const Buffer cache({.name = name, .type = source->type, .shape = source->shape, .scope = scope});
  const Block copy = copy_block(name, source, cache);
  BufferMap<std::vector<Var>> axes{{source, {}}};
  for (const Iterator& iterator : copy.iterators) axes[source].push_back(iterator.var);
  const Stmt nest =
      nest_over(copy, needed_ranges(axes, readers, loop_count({site.begin(), site.end() - 1}), flow.analyzer()), true,
                flow.analyzer());

  Stmt body = replaced(site, inserted(site.back(), place_of(*readers.front(), site.back()), nest));
  for (const std::string& consumer : redirected) {
    const Path found = path_to_block(body, consumer);
    body = replaced(found, substitute(found.back(), {}, {{source, cache}}));
  }
  const Path owner_path = path_to_block(body, owner.as<Block>()->name);
  Block new_owner = *owner_path.back().as<Block>();
  new_owner.allocations.push_back(cache);
  commit_checked(ref.function, replaced(owner_path, new_owner), flow.step());
  return {ref.function, name};
}

void Schedule::compute_at(const BlockRef& ref, const LoopRef& loop_ref, bool preserve_unit_loops, int index) {
  const Path path = locate(ref);
  const Path loop_path = locate_beside(loop_ref, ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("compute block `{}` at loop `{}`", block.name, loop_ref.var));
  if (!path[scope_depth(path)].same_as(loop_path[scope_depth(loop_path)])) {
    throw flow.refusal("they are not inside the same block");
  }
  if (std::ranges::any_of(path, [&](const Stmt& stmt) { return stmt.same_as(loop_path.back()); })) {
    throw flow.refusal("it is already inside that loop").help("choose a loop of one of its consumers");
  }
  const AccessList readers = flow.readers_of(path.back());
  if (readers.empty()) throw flow.refusal("nothing reads its output");
  For loop = *loop_path.back().as<For>();
  for (const Access* reader : readers) {
    if (reader->is_inside(loop.body)) continue;
    throw flow.refusal("`{}` is also read outside that loop", reader->storage)
        .note(reader->path.back()->site(), "here")
        .help("choose a loop around all of its consumers, or give this one its own copy with cache_read");
  }
  const auto axes = output_axes(path.back(), flow);
  require_whole_domain(path, flow);
  flow.require_stable_inputs(path.back(), readers);

  const size_t latest = place_of(*readers.front(), loop.body);
  if (index < -2 || index > static_cast<int>(latest)) {
    throw flow.refusal("its first consumer is statement {} of the loop, so `index` cannot be {}", latest, index);
  }
  const auto ranges = needed_ranges(axes, readers, loop_count(loop_path), flow.analyzer());
  const Stmt nest = [&] {
    const SiteScope here(path.back().site());
    return nest_over(block, ranges, preserve_unit_loops, flow.analyzer());
  }();
  loop.body = inserted(loop.body, index == -1 ? latest : std::max(index, 0), nest);
  commit_checked(ref.function, replaced(path_to_loop(removed(path), loop.var), loop), flow.step());
}

}  // namespace treadle
