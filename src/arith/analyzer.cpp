#include "arith/analyzer.h"

#include "arith/normal_form.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

using Kind = NormalForms::Binding::Kind;

bool is_scalar_integer(const Expr& expr) { return expr.type().is_integer() && expr.type().is_scalar(); }

/// The type in which to write parts of an integer expression.
DataType index_type_of(const Expr& expr) { return expr.type() == kInt32 ? kInt32 : kInt64; }

class Binder : public Visitor {
 public:
  explicit Binder(Analyzer& analyzer) : analyzer_(analyzer) {}

 private:
  void visit(const Expr& /*expr*/) override {}
  void visit(const Stmt& stmt) override {
    analyzer_.bind(stmt);
    visit_children(stmt);
  }

  Analyzer& analyzer_;
};

}  // namespace

struct Analyzer::State : NormalForms {
  using NormalForms::NormalForms;
};

Analyzer::Assumption::~Assumption() { analyzer_.state_->forget_facts_after(outer_facts_); }

Analyzer::Analyzer(Arithmetic arithmetic) : state_(std::make_unique<State>(arithmetic)) {}

Analyzer::Analyzer(const Function& function, Arithmetic arithmetic) : Analyzer(arithmetic) {
  for (const Var& var : layout_variables(function)) state_->bind(var, Kind::stride);
  for (const Var& var : size_variables(function)) bind_size(var);
  for (const Parameter& parameter : function.parameters) {
    if (!parameter.buffer) continue;
    for (const Expr& extent : parameter.buffer->shape) {
      if (bounds(extent).min < 0) state_->assume(ge(extent, 0));
    }
  }
}

Analyzer::~Analyzer() = default;

void Analyzer::bind_range(const Var& var, const Expr& extent) { state_->bind(var, Kind::range, extent); }
void Analyzer::bind_value(const Var& var, const Expr& value) { state_->bind(var, Kind::value, value); }
void Analyzer::bind_size(const Var& var) { state_->bind(var, Kind::size); }

void Analyzer::bind(const Stmt& stmt) {
  match(
      stmt, [&](const For& loop) { bind_range(loop.var, loop.extent); },
      [&](const Let& let) { bind_value(let.var, let.value); },
      [&](const Block& block) {
        for (const Iterator& iterator : block.iterators) bind_range(iterator.var, iterator.extent);
      },
      [&](const Launch& launch) {
        for (const ThreadIndex& index : launch.indices) bind_range(index.var, index.extent);
      },
      [](const auto&) {});
}

void Analyzer::bind_all(const Stmt& root) {
  Binder binder(*this);
  binder(root);
}

Analyzer::Assumption Analyzer::assume(const Expr& condition) {
  const size_t outer_facts = state_->fact_count();
  state_->assume(condition);
  return {*this, outer_facts};
}

Expr Analyzer::simplify(const Expr& expr) { return state_->simplify(expr); }

bool Analyzer::can_prove(const Expr& condition) { return is_true(simplify(condition)); }

bool Analyzer::can_prove_equal(const Expr& a, const Expr& b) {
  if (identical(a, b)) return a.effect() != Effect::writes;
  if (!is_scalar_integer(a) || !is_scalar_integer(b)) return identical(simplify(a), simplify(b));
  const Sum difference = state_->recombine(state_->exact(a) - state_->exact(b));
  return state_->is_nonnegative(difference) && state_->is_nonnegative(Sum() - difference);
}

Bounds Analyzer::bounds(const Expr& expr) { return state_->bounds(expr); }

int64_t Analyzer::known_factor(const Expr& expr) {
  const Sum sum = state_->wrapped(expr);
  Wide factor = state_->known_factor(sum);
  // Wrapping keeps only the powers of two.
  if (!state_->fits(sum, expr.type()) || !Bounds::exactly(factor).fits(kInt64)) {
    factor = common_divisor(factor, Wide{1} << (expr.type().bits - 2));
  }
  return static_cast<int64_t>(factor);
}

bool Analyzer::is_exact(const Expr& expr) {
  const auto* node = expr.as<Binary>();
  ensure(node && node->op <= BinaryOp::mul && is_scalar_integer(expr), "only scalar +, - and * are asked if they wrap");
  const Sum a = state_->exact(node->a);
  const Sum b = state_->exact(node->b);
  try {
    if (node->op == BinaryOp::mul) return state_->fits(a * b, expr.type());
    return state_->fits(node->op == BinaryOp::add ? a + b : a - b, expr.type());
  } catch (const CoefficientOverflow&) {
    return false;
  }
}

std::optional<Linear> Analyzer::linear_in(const Expr& expr, const Var& var) {
  if (!is_scalar_integer(expr)) return std::nullopt;
  const std::optional<Split> split = split_linear(state_->wrapped(expr), state_->opaque(var));
  if (!split) return std::nullopt;
  const Expr base = state_->to_expr(split->remainder, index_type_of(expr));
  const Expr stride = state_->to_expr(split->quotient, index_type_of(expr));
  if (!base || !stride || uses(base, var) || uses(stride, var)) return std::nullopt;
  return Linear{cast(expr.type(), base), cast(expr.type(), stride)};
}

std::optional<Interval> Analyzer::interval_over(const Expr& expr, const VarSet& vars) {
  if (!is_scalar_integer(expr)) return std::nullopt;
  NormalForms::IntervalQuery query{vars};
  try {
    const auto ends = state_->interval_over(state_->exact(expr), query);
    if (!ends) return std::nullopt;
    for (const DataType type : {index_type_of(expr), kInt64}) {
      if (!state_->fits(ends->first, type) || !state_->fits(ends->second, type)) continue;
      const Interval interval{state_->to_expr(ends->first, type), state_->to_expr(ends->second, type)};
      if (interval.min && interval.max) return interval;
    }
    return std::nullopt;
  } catch (const CoefficientOverflow&) {
    return std::nullopt;
  }
}

}  // namespace treadle
