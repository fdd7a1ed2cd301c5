#pragma once

#include <memory>
#include <optional>

#include "arith/bounds.h"
#include "ir/function.h"

namespace treadle {

/// `base + stride * var`, where neither part uses the variable.
struct Linear {
  Expr base;
  Expr stride;
};

/// [min, max], both included.
struct Interval {
  Expr min;
  Expr max;
};

/// What an analyzer may take for granted about overflow.
enum class Arithmetic : uint8_t {
  /// Integers wrap. Only int64 arithmetic on loop variables and sizes is taken not to.
  values,
  /// Indices, extents, bindings and predicates. Lowering computes these in 64 bits, so int32 arithmetic on loop
  /// variables and sizes does not overflow either.
  indices,
};

/// Answers questions about integer expressions from what it has been told of their variables. Everything rests on one
/// normal form (arith/normal_form.h). Every answer is safe: a proof may fail, and a bound may be loose.
class Analyzer {
 public:
  /// Facts learnt through `assume` are forgotten when this ends.
  class [[nodiscard]] Assumption {
   public:
    ~Assumption();
    Assumption(const Assumption&) = delete;
    Assumption& operator=(const Assumption&) = delete;

   private:
    friend class Analyzer;
    Assumption(Analyzer& analyzer, size_t outer_facts) : analyzer_(analyzer), outer_facts_(outer_facts) {}
    Analyzer& analyzer_;
    size_t outer_facts_;
  };

  explicit Analyzer(Arithmetic arithmetic = Arithmetic::values);
  /// Knows the function's symbolic sizes.
  Analyzer(const Function& function, Arithmetic arithmetic);
  ~Analyzer();
  Analyzer(const Analyzer&) = delete;
  Analyzer& operator=(const Analyzer&) = delete;

  // A function binds each variable once, so these need no scope. Binding a variable again replaces what was known.

  /// `var` lies in [0, extent).
  void bind_range(const Var& var, const Expr& extent);
  /// `var` equals `value`. It stays a variable in results, with the value's bounds and divisibility.
  void bind_value(const Var& var, const Expr& value);
  /// `var` is a symbolic size: not negative, and small enough to index memory.
  void bind_size(const Var& var);
  /// Binds what this one statement does: a loop's variable, a block's iterators, a launch's indices, or a let.
  void bind(const Stmt& stmt);
  /// Binds everything that is bound anywhere in `root`.
  void bind_all(const Stmt& root);

  /// Takes `condition` to be true. Whatever in it reads memory is ignored, since memory changes.
  Assumption assume(const Expr& condition);

  /// An expression of the same type and value, with its integer arithmetic in normal form and its constants folded.
  Expr simplify(const Expr& expr);

  bool can_prove(const Expr& condition);
  /// For integers, which may differ in type.
  bool can_prove_equal(const Expr& a, const Expr& b);
  /// Over all lanes of an integer or bool expression.
  Bounds bounds(const Expr& expr);
  /// The largest number that the scalar `expr` is known to be a multiple of; 0 if it is zero.
  int64_t known_factor(const Expr& expr);
  /// Whether the top node of `expr`, an integer sum, difference or product, is known not to wrap.
  bool is_exact(const Expr& expr);

  std::optional<Linear> linear_in(const Expr& expr, const Var& var);

  /// Bounds of `expr` that use none of `vars`, as each of those covers its bound range. Assumptions are not used.
  /// Nothing if either end is unknown, as it is for an index that is loaded from memory.
  std::optional<Interval> interval_over(const Expr& expr, const VarSet& vars);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
