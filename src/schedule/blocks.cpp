// The primitives that change one block, or its buffers, where it is.

#include <algorithm>

#include "arith/inits.h"
#include "arith/regions.h"
#include "ir/annotate.h"
#include "ir/traverse.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

/// The `index`th output of the block at the end of `path`, which a block around it must allocate.
Buffer temporary_output(const Path& path, int index, std::string_view verb) {
  const Block& block = *path.back().as<Block>();
  const std::vector<Region> writes = writes_of(block);
  if (index < 0 || index >= std::ssize(writes)) {
    throw ScheduleError("cannot {} output {} of block `{}`: it has {} outputs", verb, index, block.name, writes.size());
  }
  const Buffer& buffer = writes[index].buffer;
  const auto allocates = [&](const Stmt& stmt) {
    return stmt.as<Block>() && std::ranges::count(stmt.as<Block>()->allocations, buffer) > 0;
  };
  if (std::ranges::none_of(path, allocates)) {
    throw ScheduleError("cannot {} `{}`: it is not a temporary of a block", verb, buffer)
        .help("only buffers from T.sblock_alloc_buffer or cache_read can be laid out anew");
  }
  return buffer;
}

template <class Node>
Stmt annotated(Node node, const std::string& key, const Attribute& value) {
  try {
    annotate(node, key, value);
  } catch (const ProgramError& error) {
    throw ScheduleError("cannot annotate: {}", error.reason());
  }
  return node;
}

}  // namespace

void Schedule::annotate(const StmtRef& ref, const std::string& key, const Attribute& value) {
  const Path path = locate(ref);
  const auto* loop = path.back().as<For>();
  const Stmt result = loop ? annotated(*loop, key, value) : annotated(*path.back().as<Block>(), key, value);
  commit(function_name_of(ref), replaced(path, result));
}

void Schedule::set_scope(const BlockRef& ref, int write_index, Scope scope) {
  const Path path = locate(ref);
  const Buffer buffer = temporary_output(path, write_index, "set the scope of");
  commit_checked(ref.function, with_scope(path.front(), {buffer->data}, scope),
                 fmt::format("move `{}` to {} memory", buffer, scope));
}

void Schedule::storage_align(const BlockRef& ref, StrideAlignment alignment) {
  const Path path = locate(ref);
  const Buffer buffer = temporary_output(path, alignment.write_index, "align");
  const int rank = static_cast<int>(buffer.rank());
  if (alignment.axis < -rank || alignment.axis >= rank) {
    throw ScheduleError("cannot align axis {} of `{}`: it has {} axes", alignment.axis, buffer, rank);
  }
  if (alignment.factor <= 0 || alignment.offset < 0) {
    throw ScheduleError("cannot align `{}`: the factor must be positive, and the offset not negative", buffer);
  }
  if (alignment.axis < 0) alignment.axis += rank;
  alignment.offset %= alignment.factor;

  Block block = *path.back().as<Block>();
  std::erase_if(block.alignments, [&](const StrideAlignment& old) {
    return old.write_index == alignment.write_index && old.axis == alignment.axis;
  });
  block.alignments.push_back(alignment);
  const SiteScope here(path.back().site());
  commit(ref.function, replaced(path, block));
}

BlockRef Schedule::decompose_reduction(const BlockRef& ref, const LoopRef& loop) {
  Path path = locate(ref);
  const Path loop_path = locate_beside(loop, ref);
  Block block = *path.back().as<Block>();
  const std::string name = block.name;
  const std::string step = fmt::format("move the init of block `{}` before loop `{}`", name, loop.var);
  const size_t top = loop_path.size() - 1;
  if (!block.init) throw ScheduleError("cannot {}: it has no init", step);
  if (top >= path.size() || !path[top].same_as(loop_path.back())) {
    throw ScheduleError("cannot {}: that loop is not around the block", step);
  }
  VarSet outer_steps = reduction_variables(block);
  for (size_t depth = top; depth < path.size(); ++depth) {
    if (const auto* inner = path[depth].as<For>()) outer_steps.erase(inner->var);
  }
  if (!outer_steps.empty()) {
    throw ScheduleError("cannot {}: the reduction also runs over `{}`, further out", step, *outer_steps.begin())
        .help("choose the outermost reduction loop, or one around it");
  }
  const auto [nest, obstacle] = init_nest(std::span(path).subspan(top));
  if (!nest) throw ScheduleError("cannot {}: {}", step, obstacle);

  const Path init_path = path_to_block(nest, name + "_init");
  Block init = *init_path.back().as<Block>();
  init.name = unused_block_name(ref.function, init.name);
  block.name = unused_block_name(ref.function, name + "_update");
  block.init = {};
  block.reads.reset();
  const Stmt update = [&] {
    const SiteScope here(path.back().site());
    return replaced({path.begin() + static_cast<ptrdiff_t>(top), path.end()}, block);
  }();
  commit_checked(ref.function, replaced(loop_path, sequence({replaced(init_path, init), update})), step);
  renamed_[{ref.function, name}] = block.name;
  return {ref.function, init.name};
}

}  // namespace treadle
