// Makes index arithmetic 64 bits wide, so that it cannot wrap. `narrow_indices` takes back what is not needed.
//
//   for i in range(50000):                      for i in range(int64(50000)):
//     B[i * 50000] = i * 1103515245      =>       B[i * int64(50000)] = int32(i) * 1103515245
//
// In indices, extents, layouts, bindings and predicates, sums and products are widened, and so is a quotient or a
// remainder of loop variables and sizes that is not plainly a hash. Elsewhere an int32 keeps wrapping, except for a sum
// of loop variables and sizes that is compared or named. Needs: no block has an allocation, a match or an init.

#include "arith/widen_indices.h"

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

constexpr int64_t kTypicalSize = 256;
/// Beyond this with small sizes, a number is a hash and not a position.
constexpr Bounds kPositions{-(Wide{1} << 35), Wide{1} << 35};

class IndexWidener : public Rewriter {
 public:
  explicit IndexWidener(const VarSet& sizes) {
    for (const Var& size : sizes) {
      wide_vars_[size] = cast(kInt64, size);
      typical_.bind_range(size, int64(kTypicalSize));
    }
  }

 private:
  /// An int32 expression computed in int64, and whether that may stand for it in a comparison or a division.
  struct Widened {
    Expr value;
    bool is_index = false;    ///< made of loop variables and sizes alone
    bool is_faithful = true;  ///< equal to the original modulo 2**32, were that meant to wrap
    bool is_exact = true;     ///< equal to the original, which cannot wrap
  };

  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>())
      return Load{replacement(load->buffer), indices(load->indices), (*this)(load->mask)};
    if (const auto* address = expr.as<AddressOf>())
      return AddressOf{replacement(address->buffer), indices(address->indices)};
    if (const auto* node = expr.as<Binary>(); node && is_comparison(node->op) && node->a.type() == kInt32) {
      const Widened a = widen(node->a);
      const Widened b = widen(node->b);
      const auto qualifies = [&](const Widened& wide) { return wide.is_faithful && is_position(wide); };
      const auto side = [&](const Widened& wide, const Expr& original) {
        return qualifies(wide) ? wide.value : as_written(original);
      };
      const bool has_index = (qualifies(a) && !as_int(a.value)) || (qualifies(b) && !as_int(b.value));
      if (has_index) return Binary{node->op, side(a, node->a), side(b, node->b)};
    }
    // A value that cannot wrap may share the normal form of the indices.
    const auto* conversion = expr.type() == kInt64 ? expr.as<Cast>() : nullptr;
    const Expr& value = conversion ? conversion->value : expr;
    const auto* operation = value.as<Binary>();
    if (value.type() == kInt32 && value.effect() == Effect::none &&
        (operation ? operation->op <= BinaryOp::max : conversion && Var::from(value))) {
      if (const Widened wide = widen(value); wide.is_index && wide.is_exact) return cast(expr.type(), wide.value);
    }
    return rewrite_children(expr);
  }

  Stmt rewrite(const Stmt& stmt) override {
    return match(
        stmt,
        [&](const Store& store) -> Stmt {
          return Store{replacement(store.buffer), indices(store.indices), (*this)(store.value), (*this)(store.mask),
                       store.mode};
        },
        [&](For loop) -> Stmt {
          widen_range(loop.var, loop.extent);
          loop.body = (*this)(loop.body);
          return loop;
        },
        [&](Launch launch) -> Stmt {
          for (ThreadIndex& index : launch.indices) widen_range(index.var, index.extent);
          launch.body = (*this)(launch.body);
          return launch;
        },
        [&](const Block& original) -> Stmt {
          Block block{.name = original.name, .iterators = original.iterators};
          for (Iterator& iterator : block.iterators) {
            iterator.binding = widen(iterator.binding).value;
            widen_range(iterator.var, iterator.extent);
          }
          for (const Expr& condition : conjuncts(original.predicate)) {
            const auto* test = condition.as<Binary>();
            const bool compares_indices = test && is_comparison(test->op) && test->a.type() == kInt32;
            block.predicate =
                both(block.predicate,
                     compares_indices ? Binary{test->op, operand(test->a), operand(test->b)} : (*this)(condition));
          }
          block.body = (*this)(original.body);
          return block;
        },
        [&](const Let& let) -> Stmt {
          const Widened wide = widen(let.value);
          if (let.var.type() != kInt32 || !wide.is_index || !wide.is_faithful) return rewrite_children(stmt);
          const Var var = widen_variable(let.var);
          typical_.bind_value(var, wide.value);
          actual_.bind_value(var, wide.value);
          return Let{var, wide.value, (*this)(let.body)};
        },
        [&](const auto&) { return rewrite_children(stmt); });
  }

  Buffer redeclare(const Buffer& buffer) override {
    BufferInfo info = *buffer;
    info.shape = indices(info.shape);
    info.strides = indices(info.strides);
    if (info.offset) info.offset = widen(info.offset).value;
    info.peer = (*this)(info.peer);
    return Buffer(std::move(info));
  }

  Var widen_variable(const Var& var) {
    const SiteScope here(var.site());
    const Var wide(var.name(), kInt64);
    wide_vars_[var] = wide;
    replace(var, cast(var.type(), wide));
    return wide;
  }

  void widen_range(Var& var, Expr& extent) {
    const Expr narrow = (*this)(extent);
    extent = widen(extent).value;
    var = widen_variable(var);
    actual_.bind_range(var, narrow);
    typical_.bind_range(var, extent);
  }

  std::vector<Expr> indices(std::vector<Expr> exprs) {
    for (Expr& expr : exprs) expr = widen(expr).value;
    return exprs;
  }

  bool is_position(const Widened& wide) { return wide.is_index && typical_.bounds(wide.value).within(kPositions); }

  Expr as_written(const Expr& expr) { return cast(kInt64.with_lanes(expr.type().lanes), (*this)(expr)); }

  /// For an operation whose result depends on whether `expr` wrapped.
  Expr operand(const Expr& expr) {
    const Widened wide = widen(expr);
    return expr.type().bits == 64 || is_position(wide) ? wide.value : as_written(expr);
  }

  Widened widen(const Expr& expr) {
    if (const auto known = widened_.find(expr); known != widened_.end()) return known->second;
    const SiteScope here(expr.site());
    return widened_[expr] = with_stack_room([&] { return widen_node(expr); });
  }

  Widened widen_node(const Expr& expr) {
    if (!expr.type().is_integer()) return {};
    if (const auto known = wide_vars_.find(Var::from(expr)); known != wide_vars_.end()) {
      return {.value = known->second, .is_index = true, .is_exact = actual_.bounds(known->second).fits(kInt32)};
    }
    if (expr.as<IntImm>()) return {cast(kInt64, expr), true};

    const auto* node = expr.as<Binary>();
    const auto* conversion = expr.as<Cast>();
    const bool is_arithmetic = node ? node->op <= BinaryOp::max : expr.as<Ramp>() || expr.as<Broadcast>();
    if (conversion && conversion->type == kInt64 && conversion->value.type() == kInt32) {
      Widened wide = widen(conversion->value);
      wide.is_index = is_position(wide);
      wide.value = operand(conversion->value);
      return wide;
    }
    if (!is_arithmetic || !expr.type().is_signed() || expr.type().bits < 32) return {as_written(expr)};

    Widened result{.is_index = true};
    const bool sees_high_bits = node && node->op > BinaryOp::mul;
    result.value = map_operands(expr, [&](const Expr& part) {
      const Widened wide = widen(part);
      result.is_index &= wide.is_index;
      result.is_exact &= wide.is_exact;
      result.is_faithful &= wide.is_faithful && (!sees_high_bits || wide.is_exact || !is_position(wide));
      return sees_high_bits ? operand(part) : wide.value;
    });
    result.is_exact = result.is_exact && result.is_index && actual_.bounds(result.value).fits(kInt32);
    return result;
  }

  VarMap<Expr> wide_vars_;
  std::unordered_map<Expr, Widened, ByStructure, ByStructure> widened_;
  Analyzer actual_;
  Analyzer typical_;  // takes every size to be small
};

}  // namespace

Function widen_indices(const Function& function) { return IndexWidener(layout_variables(function))(function); }

Stmt widen_indices(const Stmt& stmt, const VarSet& sizes) { return IndexWidener(sizes)(stmt); }

}  // namespace treadle
