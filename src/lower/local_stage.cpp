#include "lower/local_stage.h"

#include <algorithm>

#include "arith/dependence.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

constexpr std::string_view kLocalStage = "manifest_shared_memory_local_stage";

/// The annotation's prefix differs among TVM's versions.
bool wants_local_stage(const Block& block) {
  return std::ranges::any_of(block.attributes, [](const auto& entry) {
    return entry.first.ends_with(kLocalStage) && entry.second != Attribute{int64_t{0}};
  });
}

Stmt only_child(const Stmt& stmt) {
  return match(
      stmt, [](const For& loop) { return loop.body; }, [](const Let& let) { return let.body; },
      [](const If& branch) { return branch.otherwise ? Stmt() : branch.then; }, [](const auto&) { return Stmt(); });
}

Stmt with_block(const Stmt& nest, const Block& block) {
  return rewrite(nest, [&](const Block&) -> std::optional<Stmt> { return block; });
}

}  // namespace

std::optional<LocalStage> local_stage_of(const Stmt& nest) {
  BufferInfo info{.scope = Scope::local};
  std::vector<Expr> counters;
  Stmt leaf = nest;
  for (; only_child(leaf); leaf = only_child(leaf)) {
    if (const auto* loop = leaf.as<For>()) {
      info.shape.push_back(loop->extent);
      counters.emplace_back(loop->var);
    }
  }
  const auto* block = leaf.as<Block>();
  if (!block || !wants_local_stage(*block)) return std::nullopt;

  const SiteScope here(leaf.site());
  const auto* store = block->body.as<Store>();
  const bool is_fetch = store && !block->init && block->allocations.empty() && block->matches.empty() &&
                        !storage_use(nest).read.contains(store->buffer->data) && !has_ordered_effects(nest);
  if (!is_fetch || !std::ranges::all_of(info.shape, [](const Expr& extent) { return as_int(extent) > 0; })) {
    throw ProgramError("cannot give block `{}` a local stage", block->name)
        .help("`{}` is for one store that does not read its own buffer, in loops of constant extent", kLocalStage);
  }
  info.name = store->buffer->name + "_local";
  info.type = store->value.type();
  const Buffer registers(std::move(info));

  const Block load{.name = block->name + "_local",
                   .iterators = block->iterators,
                   .predicate = block->predicate,
                   .body = Store{registers, counters, store->value}};
  Block rest = *block;
  rest.reads = std::nullopt;
  rest.body = Store{store->buffer, store->indices, Load{registers, counters}, store->mask};
  return LocalStage{registers, fresh_copy(with_block(nest, load)), with_block(nest, rest)};
}

}  // namespace treadle
