#include "schedule/tree.h"

#include "ir/fields.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/stack.h"

namespace treadle {
namespace {

void descend(Path& path, FunctionRef<bool(const Path&)> enter) {
  if (!enter(path)) return;
  const Stmt parent = path.back();
  match(parent, [&](const auto& node) {
    for_each_leaf(node, [&]<class Leaf>(const Leaf& child) {
      if constexpr (std::is_same_v<Leaf, Stmt>) {
        if (!child) return;
        path.push_back(child);
        with_stack_room([&] { descend(path, enter); });
        path.pop_back();
      }
    });
  });
}

Path path_to(const Stmt& root, FunctionRef<bool(const Stmt&)> is_wanted) {
  Path found;
  for_each_path(root, [&](const Path& path) {
    if (found.empty() && is_wanted(path.back())) found = path;
    return found.empty();
  });
  return found;
}

class ScopeChanger : public Rewriter {
 public:
  ScopeChanger(const VarSet& storages, Scope scope) : storages_(storages), scope_(scope) {}

 private:
  Buffer redeclare(const Buffer& buffer) override {
    if (!storages_.contains(buffer->data) || buffer->scope == scope_) return buffer;
    BufferInfo info = *buffer;
    info.scope = scope_;
    return Buffer(std::move(info));
  }

  const VarSet& storages_;
  Scope scope_;
};

}  // namespace

void for_each_path(const Stmt& root, FunctionRef<bool(const Path&)> enter) {
  Path path{root};
  if (root) descend(path, enter);
}

Path path_to_loop(const Stmt& root, const Var& var) {
  return path_to(root, [&](const Stmt& stmt) { return stmt.as<For>() && stmt.as<For>()->var == var; });
}

Path path_to_block(const Stmt& root, const std::string& name) {
  return path_to(root, [&](const Stmt& stmt) { return stmt.as<Block>() && stmt.as<Block>()->name == name; });
}

std::vector<Stmt> child_blocks(const Stmt& stmt) {
  std::vector<Stmt> blocks;
  for_each_path(stmt, [&](const Path& path) {
    const bool is_child = path.size() > 1 && path.back().as<Block>();
    if (is_child) blocks.push_back(path.back());
    return !is_child;
  });
  return blocks;
}

size_t scope_depth(const Path& path) {
  for (size_t below = path.size() - 1; below > 0; --below) {
    if (path[below - 1].as<Block>()) return below - 1;
  }
  return 0;
}

Stmt map_children(const Stmt& stmt, FunctionRef<Stmt(const Stmt&)> change) {
  const SiteScope here(stmt.site());
  return match(stmt, [&]<class Node>(Node node) {
    bool has_changed = false;
    for_each_leaf(node, [&]<class Leaf>(Leaf& child) {
      if constexpr (std::is_same_v<Leaf, Stmt>) {
        if (!child) return;
        Stmt result = with_stack_room([&] { return change(child); });
        has_changed |= !result.same_as(child);
        child = std::move(result);
      }
    });
    if (!has_changed) return stmt;
    if constexpr (std::is_same_v<Node, Seq>) {
      return sequence(node.body);
    } else {
      return Stmt(std::move(node));
    }
  });
}

Stmt replaced(const Path& path, Stmt stmt) {
  for (size_t depth = path.size() - 1; depth > 0; --depth) {
    stmt = map_children(path[depth - 1], [&](const Stmt& child) { return child.same_as(path[depth]) ? stmt : child; });
  }
  return stmt;
}

Stmt removed(Path path) {
  while (path.size() > 1 && path[path.size() - 2].as<For>()) path.pop_back();
  return replaced(path, no_op());
}

VarMap<Expr> digits_of(const Expr& position, const std::vector<Var>& vars, const std::vector<Expr>& extents) {
  VarMap<Expr> values;
  Expr rest = position;
  for (size_t i = vars.size(); i-- > 0;) {
    const Expr base = cast(position.type(), extents[i]);
    values[vars[i]] = cast(vars[i].type(), i == 0 || is_constant(base, 0) ? rest : floor_mod(rest, base));
    if (i > 0) rest = is_constant(base, 0) ? base : floor_div(rest, base);
  }
  return values;
}

Stmt with_scope(const Stmt& root, const VarSet& storages, Scope scope) { return ScopeChanger(storages, scope)(root); }

}  // namespace treadle
