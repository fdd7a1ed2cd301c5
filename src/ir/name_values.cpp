#include "ir/name_values.h"

#include "ir/fields.h"
#include "ir/hoist.h"
#include "ir/operators.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Arithmetic of up to this many nodes reads better repeated than named.
constexpr int kLargestRepeated = 6;
constexpr int kLargestUnnamed = 48;

/// The number of nodes that `expr` prints as.
int tree_size(const Expr& expr) {
  int size = 1;
  for_each_operand(expr, [&](const Expr& operand) { size += tree_size(operand); });
  return size;
}

/// A ramp is only a way to spell an access, and a narrow vector that is not computed is on its way to or from memory.
bool can_be_named(const Expr& expr) {
  const DataType type = expr.type();
  return type.is_number() && !expr.as<Ramp>() && (type.is_scalar() || type.bits >= 32 || expr.as<Binary>());
}

class ValueNamer : public Hoister {
  struct Usage {
    int count = 0;
    bool is_speculatable = true;
  };
  using Usages = std::unordered_map<Expr, Usage, ByValue, ByValue>;

  /// Returns whether `expr` is speculatable.
  bool count_uses(const Expr& expr) {
    Usage& usage = usages_[expr];
    if (usage.count++ > 0 && can_be_named(expr)) return usage.is_speculatable;
    const auto* node = expr.as<Binary>();
    const bool may_fault =
        node && is_division(node->op) && node->b.type().is_integer() && as_int(node->b).value_or(0) == 0;
    usage.is_speculatable = !may_fault && expr.effect() == Effect::none;
    const auto count_operand = [&](const Expr& operand) { usage.is_speculatable &= count_uses(operand); };
    with_stack_room([&] { for_each_operand(expr, count_operand); });
    return usage.is_speculatable;
  }

  Stmt rewrite_statement(const Stmt& stmt) override {
    usages_ = Usages();  // a statement's own expressions come before the statements inside it
    match(stmt, [&](const auto& node) {
      for_each_leaf(node, [&]<class Leaf>(const Leaf& leaf) {
        if constexpr (std::is_same_v<Leaf, Expr>) {
          if (leaf) count_uses(leaf);
        }
      });
    });
    if (const auto* view = stmt.as<View>(); view && view->buffer->offset) count_uses(view->buffer->offset);
    const size_t outer_names = named_.size();
    Stmt result = Hoister::rewrite_statement(stmt);
    for (; named_.size() > outer_names; named_.pop_back()) names_.erase(named_.back());
    return result;
  }

  Expr rewrite(const Expr& expr) override {
    if (const auto known = names_.find(expr); known != names_.end()) return known->second;
    const Usage usage = usages_[expr];
    const auto shorten = [&] {
      const Expr value = rewrite_operands(expr);
      const int size = tree_size(value);
      const bool is_repeated = usage.count > 1 && (size > kLargestRepeated || value.effect() != Effect::none);
      if (!can_be_named(expr) || !(is_repeated || size > kLargestUnnamed)) return std::vector{value};
      const auto* load = value.as<Load>();
      const Expr name = hoist(load ? load->buffer->name + "_value" : "t", value);
      if (usage.is_speculatable) names_.emplace(named_.emplace_back(expr), name);
      return std::vector{name};
    };
    return once(expr, usage.is_speculatable, shorten).front();
  }

  Usages usages_;
  std::unordered_map<Expr, Expr, ByValue, ByValue> names_;  // pure values, whose names serve inner statements too
  std::vector<Expr> named_;                                 // the keys of `names_`, outermost first
};

}  // namespace

Stmt name_values(const Stmt& root) { return ValueNamer()(root); }

}  // namespace treadle
