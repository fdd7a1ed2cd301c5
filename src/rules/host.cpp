#include "rules/host.h"

#include "ir/queries.h"
#include "schedule/tree.h"

namespace treadle {

Host::Host(const Function& function) {
  for_each_path(function.body, [&](const Path& path) {
    if (const auto* let = path.back().as<Let>(); let && !can_evaluate(let->value)) unknown_.insert(let->var);
    return true;
  });
}

bool Host::is_plain(const Expr& node) const {
  const DataType type = node.type();
  if (type.is_float() || type.is_vector() || type == kUInt64) return false;
  if (const Var var = Var::from(node)) return !unknown_.contains(var);
  return node.as<IntImm>() || node.as<Cast>() || node.as<Reinterpret>() || node.as<Not>() || node.as<Select>() ||
         node.as<Binary>();
}

bool Host::can_evaluate(const Expr& expr) const {
  bool can = true;
  walk(expr, [&](const Expr& node) { can = can && is_plain(node); });
  return can;
}

bool Host::can_enter(const Stmt& stmt) const {
  if (stmt.as<Store>() || stmt.as<Evaluate>() || stmt.as<While>() || stmt.as<Jump>()) return false;
  if (const auto* let = stmt.as<Let>()) return let->value.effect() == Effect::none;
  const Stmt shell = map_children(stmt, [](const Stmt& /*child*/) { return no_op(); });
  bool can = true;
  walk(shell, [&](const Expr& node) { can = can && (stmt.as<View>() ? !node.as<Load>() : is_plain(node)); });
  return can;
}

}  // namespace treadle
