#include "arith/dependents.h"

#include "ir/intrinsic.h"
#include "ir/queries.h"

namespace treadle {

Dependents::Dependents(const Stmt& body, VarSet indices, bool are_real)
    : found_(std::move(indices)), are_real_(are_real) {
  for (size_t known = SIZE_MAX; known != found_.size();) {
    known = found_.size();
    (*this)(body);
  }
}

bool Dependents::is_dependent(const Expr& node) const {
  return match(
      node, [&](const Variable&) { return contains(Var::from(node)); },
      [&](const Load& load) { return contains(load.buffer->data); },
      [&](const AddressOf& address) { return contains(address.buffer->data); },
      [](const Call& call) {
        const bool only_orders = call.intrinsic == Intrinsic::cta_sync ||
                                 call.intrinsic == Intrinsic::cp_async_commit ||
                                 call.intrinsic == Intrinsic::cp_async_wait;
        return info(call.intrinsic).effect == Effect::writes && !only_orders;
      },
      [](const auto&) { return false; });
}

bool Dependents::affect(const Expr& root) const {
  bool found = false;
  walk(root, [&](const Expr& node) { found = found || is_dependent(node); });
  return found;
}

bool Dependents::affect(const Stmt& root) const {
  bool found = false;
  walk(
      root, [&](const Expr& node) { found = found || is_dependent(node); },
      [&](const Store& store) { found |= contains(store.buffer->data); });
  return found;
}

bool Dependents::affect_jumps(const Stmt& body) const {
  bool found = false;
  if (!jumps_out(body)) return found;
  walk(body, [&](const If& branch) {
    found |= affect(branch.condition) && (jumps_out(branch.then) || jumps_out(branch.otherwise));
  });
  return found;
}

void Dependents::add_writes(const Stmt& root) {
  const auto add = [&](const Buffer& buffer) {
    if (!are_real_ || buffer->scope == Scope::local || buffer->scope == Scope::warp) found_.insert(buffer->data);
  };
  walk(root, [&](const Store& store) { add(store.buffer); }, [&](const AddressOf& address) { add(address.buffer); });
}

void Dependents::visit(const Stmt& stmt) {
  const bool decides_writes = match(
      stmt,
      [&](const Let& let) {
        if (affect(let.value)) found_.insert(let.var);
        if (let.value.effect() == Effect::writes) add_writes(Evaluate{let.value});
        // Virtual threads run all of such a let one after another.
        return !are_real_ && contains(let.var) && let.value.effect() != Effect::none;
      },
      [&](const Block& block) {
        for (const Iterator& iterator : block.iterators) {
          if (affect(iterator.binding)) found_.insert(iterator.var);
        }
        return affect(block.predicate);
      },
      [&](const If& branch) { return affect(branch.condition); },
      [&](const For& loop) { return affect(loop.extent) || affect_jumps(loop.body); },
      [&](const While& loop) { return affect(loop.condition) || affect_jumps(loop.body); },
      [&](const Store&) { return affect(stmt); }, [&](const Evaluate&) { return affect(stmt); },
      [](const auto&) { return false; });
  if (decides_writes) add_writes(stmt);
  visit_children(stmt);
}

}  // namespace treadle
