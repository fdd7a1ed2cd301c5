#include "rules/automatic.h"

#include <algorithm>

#include "ir/annotate.h"
#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "ir/tensor_operand.h"
#include "rules/host.h"

namespace treadle {
namespace {

bool is_root_block(const Block& block) {
  return block.iterators.empty() && !block.predicate && !block.init && block.matches.empty();
}

/// The body of a statement that only declares something for it, or nothing.
Stmt declared_body(const Stmt& stmt) {
  return match(
      stmt, [](const Allocate& node) { return node.buffer->scope == Scope::global ? node.body : Stmt(); },
      [](const View& node) { return node.body; },
      [](const Let& node) { return node.value.effect() == Effect::none ? node.body : Stmt(); },
      [](const Block& node) {
        const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
        return is_root_block(node) && std::ranges::all_of(node.allocations, is_global) ? node.body : Stmt();
      },
      [](const auto&) { return Stmt(); });
}

/// A prefetch, or a loop or a branch from which they have gone and left nothing.
bool only_prefetches(const Stmt& stmt) {
  const auto is_quiet = [](const Expr& value) { return value.effect() != Effect::writes; };
  return match(
      stmt,
      [&](const Evaluate& node) {
        return is_call_of(node.value, Intrinsic::prefetch) && is_quiet(node.value.as<Call>()->operands[0]);
      },
      [&](const For& node) { return is_no_op(node.body) && is_quiet(node.extent); },
      [&](const If& node) { return is_no_op(node.then) && !node.otherwise && is_quiet(node.condition); },
      [](const auto&) { return false; });
}

}  // namespace

bool has_schedule(const Function& function) {
  bool found = function.is_scheduled || function.is_hand_scheduled;
  const auto is_computed = [](const Iterator& iterator) {
    return !Var::from(iterator.binding) && !iterator.binding.as<IntImm>();
  };
  walk(
      function.body, [&](const Launch&) { found = true; },
      [&](const For& loop) { found |= loop.kind != LoopKind::serial || !annotations_of(loop).empty(); },
      [&](const Block& block) { found |= std::ranges::any_of(block.iterators, is_computed); },
      [&](const Store& store) { found |= is_shared(store.buffer->scope); });
  return found;
}

Function without_idle_hints(const Function& function, const Target& target) {
  if (!target.is_gpu()) return function;
  bool has_hints = false;
  walk(function.body, [&](const Call& call) { has_hints |= call.intrinsic == Intrinsic::prefetch; });
  if (!has_hints) return function;
  Function result = function;
  result.body = rewrite(function.body,
                        [](const Stmt& stmt) { return only_prefetches(stmt) ? std::optional(no_op()) : std::nullopt; });
  return result;
}

Function rewrite_stages(const Function& function,
                        FunctionRef<std::vector<Stmt>(std::vector<Stmt> stages, BufferSet& temporaries)> change) {
  std::vector<Stmt> openings;
  BufferSet temporaries;
  Stmt body = function.body;
  for (; declared_body(body); body = declared_body(body)) {
    openings.push_back(body);
    if (const auto* allocate = body.as<Allocate>()) temporaries.insert(allocate->buffer);
    if (const auto* block = body.as<Block>()) temporaries.insert(block->allocations.begin(), block->allocations.end());
    if (const auto* view = body.as<View>()) {
      std::erase_if(temporaries, [&](const Buffer& buffer) { return buffer->data == view->buffer->data; });
    }
  }
  std::erase_if(temporaries, [](const Buffer& buffer) { return !buffer->strides.empty(); });

  BufferSet kept = temporaries;
  body = sequence(change(statements_of(body), kept));
  const auto is_gone = [&](const Buffer& buffer) { return temporaries.contains(buffer) && !kept.contains(buffer); };
  for (auto opening = openings.rbegin(); opening != openings.rend(); ++opening) {
    const SiteScope here(opening->site());
    body = match(
        *opening, [&](const Allocate& node) { return is_gone(node.buffer) ? body : Allocate{node.buffer, body}; },
        [&](const View& node) -> Stmt { return View{node.buffer, body}; },
        [&](const Let& node) -> Stmt { return Let{node.var, node.value, body}; },
        [&](const Block& original) -> Stmt {
          Block block{.name = original.name, .allocations = original.allocations, .body = body};
          std::erase_if(block.allocations, is_gone);
          return block;
        },
        [](const auto&) -> Stmt { broken("only declarations open a function"); });
  }
  Function result = function;
  result.body = body;
  return result;
}

}  // namespace treadle
