#pragma once

#include "ir/traverse.h"

namespace treadle {

/// A rewrite that moves values out of a statement, into lets just before it. A value that comes from one side of a
/// lazy select is computed only if that side is taken, so the result stays flat however deep the selects nest:
///
///   B[i] = if_then_else(i < n, A[i] * A[i], 1)   =>   condition = i < n
///                                                     a = if_then_else(condition, A[i], 0)
///                                                     B[i] = if_then_else(condition, a * a, 1)
class Hoister : public Rewriter {
 protected:
  /// Override this in place of `rewrite`.
  virtual Stmt rewrite_statement(const Stmt& stmt);

  /// A variable that holds `value` wherever the expression being rewritten is evaluated.
  Var hoist(std::string name, const Expr& value);

  /// Calls `work` to rewrite the side of a lazy select that is taken if `condition` is `outcome`. The condition has
  /// been rewritten, and is itself hoisted if `work` needs it. Use `rewrite_apart` in there.
  void on_side(Expr& condition, bool outcome, FunctionRef<void()> work);
  /// Rewrites ahead of a lazy select the reads that both of its sides make, so that `once` serves both with one result.
  void rewrite_shared_reads(const Select& choice);
  /// As `rewrite_children`, minding the sides of a lazy select.
  Expr rewrite_operands(const Expr& expr);

  /// What `compute` gave for an identical expression of this statement, if that still holds here; else it is called.
  /// Unless `is_unconditional`, a result holds only on the side where it was computed.
  std::vector<Expr> once(const Expr& expr, bool is_unconditional, FunctionRef<std::vector<Expr>()> compute);

  /// Keys that are equal if one evaluation can stand for both.
  struct ByValue : ByStructure {
    using ByStructure::operator();
    bool operator()(const Expr& a, const Expr& b) const {
      return a.effect() == Effect::writes ? a.same_as(b) : identical(a, b);
    }
  };

  using Rewriter::rewrite;

 private:
  struct Side {
    Expr* condition;
    bool outcome;
    Expr guard;                  ///< this side and all around it are taken; nothing until it is needed
    std::vector<Expr> computed;  ///< the keys of `results` that hold only here
  };

  struct Statement {
    std::vector<std::pair<Var, Expr>> lets;
    std::vector<Side> sides;
    int sides_entered = 0;
    std::unordered_map<Expr, std::vector<Expr>, ByValue, ByValue> results;
  };

  Stmt rewrite(const Stmt& stmt) final;
  Stmt rewrite_while(const While& loop);
  Var let(std::string name, const Expr& value, const Expr& guard);
  Expr current_guard();
  Stmt take_lets_around(Stmt body);

  Statement current_;
};

}  // namespace treadle
