// The primitives that put a new buffer between a block and one of its own, and a block that copies between the two.

#include <algorithm>

#include "arith/inits.h"
#include "arith/regions.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "schedule/copies.h"
#include "schedule/instances.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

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

/// `root`, with the block of that name using `cache` in place of `buffer`.
Stmt redirected(const Stmt& root, const std::string& name, const Buffer& buffer, const Buffer& cache) {
  const Path path = path_to_block(root, name);
  VarSet aliases{buffer->data};
  for_each_path(path.back(), [&](const Path& inner) {
    if (const auto* block = inner.back().as<Block>()) {
      for (const Match& match : block->matches) {
        if (aliases.contains(match.source.buffer->data)) aliases.insert(match.buffer->data);
      }
    }
    return true;
  });
  return replaced(path, with_scope(substitute(path.back(), {}, {{buffer, cache}}), aliases, cache->scope));
}

bool is_inside_any(const Access& access, const std::vector<Stmt>& blocks) {
  return std::ranges::any_of(blocks, [&](const Stmt& block) { return access.is_inside(block); });
}

/// The box of `buffer` that `blocks` read, or write, in one run of the end of `body`.
Box box_used_by(const std::vector<Stmt>& blocks, const Buffer& buffer, bool is_write, const Path& body, Scope scope,
                Analyzer& analyzer) {
  const std::vector<Access> accesses = accesses_under(body, scope, analyzer);
  AccessList uses;
  for (const Access& access : accesses) {
    if (access.buffer == buffer && access.is_write == is_write && is_inside_any(access, blocks)) {
      uses.push_back(&access);
    }
  }
  return box_around(uses, analyzer);
}

/// Refuses unless each of `blocks` is beside the one at the end of `path`, and reads `buffer`.
void require_consumers(const std::vector<Stmt>& blocks, const Path& path, const Buffer& buffer, Dataflow& flow) {
  const std::vector<Stmt> siblings = child_blocks(path[scope_depth(path)]);
  for (const Stmt& block : blocks) {
    const std::string& name = block.as<Block>()->name;
    if (std::ranges::none_of(siblings, [&](const Stmt& sibling) { return sibling.same_as(block); })) {
      throw flow.refusal("block `{}` is not inside the same block", name);
    }
    const AccessList uses = plain_uses(block, buffer, flow);
    if (std::ranges::all_of(uses, &Access::is_write)) throw flow.refusal("block `{}` does not read `{}`", name, buffer);
  }
}

/// Whether each read of `cache` in `blocks` is of an element that was written earlier in `body`.
bool reads_only_written(const Stmt& body, const std::set<std::string>& blocks, const Buffer& cache,
                        Analyzer& analyzer) {
  const Stmt lowered = separate_inits(body);
  const std::vector<Access> accesses = accesses_in(lowered, analyzer);
  const AccessList uses = by_storage(accesses)[cache->data];
  const auto is_named = [&](const Stmt* step) { return step->as<Block>() && blocks.contains(step->as<Block>()->name); };
  return std::ranges::all_of(uses, [&](const Access* use) {
    return use->is_write || std::ranges::none_of(use->path, is_named) || is_fed(*use, uses, analyzer);
  });
}

}  // namespace

BlockRef Schedule::cache_read(const BlockRef& ref, int read_index, Scope scope,
                              const std::vector<BlockRef>& consumers) {
  const Path path = locate(ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("cache input {} of block `{}`", read_index, block.name));
  const Buffer source = buffer_to_copy(path, {.index = read_index}, flow);
  std::vector<Stmt> readers;
  readers.reserve(consumers.size());
  for (const BlockRef& consumer : consumers) readers.push_back(get(consumer));
  if (readers.empty()) readers.push_back(path.back());
  require_consumers(readers, path, source, flow);

  const Stretch stretch = unwritten_stretch(consumers.empty() ? path : locate(consumers.front()), source, flow);
  const Stmt& site = stretch.body.back();
  const auto place = [&](const Stmt& reader) { return place_of(*flow.inside(reader).front(), site); };
  const auto sees_copy = [&](const Stmt& reader) {
    return stretch.first <= place(reader) && place(reader) < stretch.end;
  };
  if (const auto late = std::ranges::find_if_not(readers, sees_copy); late != readers.end()) {
    throw flow
        .refusal("`{}` may be written between blocks `{}` and `{}`", source, readers.front().as<Block>()->name,
                 late->as<Block>()->name)
        .help("give each of them a cache of its own");
  }
  for (const Stmt& other : consumers.empty() ? child_blocks(path[scope_depth(path)]) : std::vector<Stmt>()) {
    const auto reads = [&](const Access* access) { return access->buffer == source && access->is_inside(other); };
    if (!other.same_as(path.back()) && std::ranges::any_of(flow.to(source->data), reads) && sees_copy(other)) {
      readers.push_back(other);
    }
  }

  const std::string name = unused_block_name(ref.function, fmt::format("{}_{}", source->name, scope));
  const Buffer cache({.name = name, .type = source->type, .shape = source->shape, .scope = scope});
  const Block copy = copy_block(name, source, cache);
  Analyzer& analyzer = flow.analyzer();
  const Ranges read = ranges_along(copy.iterators, box_used_by(readers, source, false, stretch.body, scope, analyzer));
  const Stmt nest = nest_over(copy, without_long(read, copy, analyzer), true, analyzer);

  Stmt body = replaced(stretch.body, inserted(site, place(std::ranges::min(readers, {}, place)), nest));
  for (const Stmt& reader : readers) body = redirected(body, reader.as<Block>()->name, source, cache);
  commit_checked(ref.function, with_allocations(body, owner_of(path, flow), {cache}), flow.step());
  return {ref.function, name};
}

BlockRef Schedule::cache_write(const BlockRef& ref, int write_index, Scope scope,
                               const std::vector<BlockRef>& consumers) {
  const Path path = locate(ref);
  const Block& block = *path.back().as<Block>();
  Dataflow flow(function_of(ref), fmt::format("cache output {} of block `{}`", write_index, block.name));
  const Buffer output = buffer_to_copy(path, {.is_write = true, .index = write_index}, flow);
  std::vector<Stmt> users{path.back()};
  for (const BlockRef& consumer : consumers) users.push_back(get(consumer));
  require_consumers({users.begin() + 1, users.end()}, path, output, flow);

  const AccessList& accesses = flow.to(output->data);
  const auto rival = std::ranges::find_if(
      accesses, [&](const Access* access) { return access->is_write && !access->is_inside(path.back()); });
  if (rival != accesses.end() && !consumers.empty()) {
    throw flow.refusal("it is not the only writer of `{}`, so its consumers cannot read the cache", output)
        .note((*rival)->path.back()->site(), "this is another");
  }
  const Stretch stretch = unseen_stretch(path, output, users, flow);

  const std::string name = unused_block_name(ref.function, fmt::format("{}_{}", output->name, scope));
  const Buffer cache({.name = name, .type = output->type, .shape = output->shape, .scope = scope});
  const Block copy = copy_block(name, cache, output);
  Analyzer& analyzer = flow.analyzer();
  const Box written = box_used_by({path.back()}, output, true, stretch.body, Scope::local, analyzer);
  const Stmt nest = nest_over(copy, ranges_along(copy.iterators, written), true, analyzer);

  Stmt body = replaced(stretch.body, inserted(stretch.body.back(), stretch.end, nest));
  std::set<std::string> readers{name};
  for (const Stmt& user : users) {
    body = redirected(body, user.as<Block>()->name, output, cache);
    if (!user.same_as(path.back())) readers.insert(user.as<Block>()->name);
  }
  // What the block leaves out of a temporary that is all its own had no value anyway.
  if (rival != accesses.end() || !is_temporary(*accesses.front())) {
    const Path to_copy = path_to_block(body, name);
    size_t shared = shared_length(to_copy, path_to_block(body, block.name));
    for (const std::string& reader : readers)
      shared = std::min(shared, shared_length(to_copy, path_to_block(body, reader)));
    if (!reads_only_written(to_copy[shared - 1], readers, cache, analyzer)) {
      throw flow.refusal("it may not write all of the box of `{}` that would be read from the cache", output)
          .help("call cache_write before changing its loops, or use reindex_cache_write");
    }
  }
  commit_checked(ref.function, with_allocations(body, owner_of(path, flow), {cache}), flow.step());
  return {ref.function, name};
}

}  // namespace treadle
