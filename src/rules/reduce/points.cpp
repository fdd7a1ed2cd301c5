#include "rules/reduce/points.h"

#include <algorithm>
#include <cmath>

#include "ir/intrinsic.h"
#include "ir/substitute.h"

namespace treadle::reduce {
namespace {

using ExprSet = std::unordered_set<Expr, ByStructure, ByStructure>;

/// Finds the nodes that are evaluated whichever way each lazy select goes.
class CertainNodes : public Visitor {
 public:
  ExprSet nodes;

 private:
  void visit(const Expr& expr) override {
    nodes.insert(expr);
    const auto* choice = expr.as<Select>();
    choice && choice->is_lazy ? (*this)(choice->condition) : visit_children(expr);
  }
};

bool is_float_division(const Expr& expr) {
  const auto* node = expr.as<Binary>();
  return node && node->op == BinaryOp::div && expr.type().is_float();
}

Expr fused(const Expr& a, const Expr& b, const Expr& c) { return call(Intrinsic::fma, {a, b, c}); }
Expr two_to_the(int power) { return float_constant(kFloat32, std::ldexp(1.0, power)); }

}  // namespace

/// Takes out the loads that may be made at every point, and the costly operations.
class Evaluator::Namer : public Rewriter {
 public:
  std::vector<Part> parts;

  Namer(const std::vector<Expr>& exprs, Analyzer& analyzer) : analyzer_(analyzer) {
    for (const Expr& expr : exprs) certain_(expr);
  }

 private:
  Expr rewrite(const Expr& expr) override {
    if (const auto known = names_.find(expr); known != names_.end()) return known->second;
    const Expr value = rewrite_children(expr);
    bool is_ready = true;
    for_each_operand(value, [&](const Expr& operand) { is_ready &= operand.effect() == Effect::none; });
    const auto* load = expr.as<Load>();
    const auto* function = expr.as<Call>();
    if (!is_ready || !(load || function || is_float_division(expr))) return value;
    if (!certain_.nodes.contains(expr) && !(load && is_within_bounds(*load, analyzer_))) return value;
    const std::string name = load ? load->buffer->name : function ? to_string(function->intrinsic) : "quotient";
    parts.push_back({Var(name, expr.type()), value, expr});
    return names_[expr] = parts.back().name;
  }

  Analyzer& analyzer_;
  CertainNodes certain_;
  std::unordered_map<Expr, Expr, ByStructure, ByStructure> names_;
};

Expr Point::exists() const {
  ExprSet seen;
  Expr all = boolean(true);
  for (const auto& [var, guard] : guards) all = seen.insert(guard).second ? both(all, guard) : all;
  return all;
}

std::vector<StepValues> Evaluator::evaluate(const std::vector<Expr>& exprs, std::vector<Step> steps) {
  Namer namer(exprs, analyzer_);
  const std::vector<Expr> rest = flat_(namer(exprs));
  VarSet names;
  for (const Part& part : namer.parts) names.insert(part.name);
  std::ranges::stable_partition(
      namer.parts, [&](const Part& part) { return part.value.as<Load>() && !uses_any(part.value, names); });
  for (Part& part : namer.parts) {
    part.value = flat_(part.value);
    for (Step& step : steps) define(part, step);
  }

  std::vector<StepValues> results;
  for (const Step& step : steps) {
    StepValues& of_step = results.emplace_back();
    for (const Point& point : step.points) {
      for (Expr& value : of_step.emplace_back(substitute(rest, point.values))) {
        if (value.effect() == Effect::none) continue;
        value = if_then_else(both(step.guard, point.exists()), value, constant(value.type(), 0));
      }
    }
  }
  return results;
}

void Evaluator::store(const std::vector<Store>& stores, const std::vector<Step>& steps) {
  std::vector<Expr> exprs;
  for (const Store& each : stores) {
    exprs.push_back(each.value);
    exprs.insert(exprs.end(), each.indices.begin(), each.indices.end());
  }
  const std::vector<StepValues> results = evaluate(exprs, steps);
  for (size_t i = 0; i < steps.size(); ++i) {
    std::vector<Stmt> vectors;
    ptrdiff_t first = 0;
    for (const Store& each : stores) {
      std::vector<Expr> values;
      std::vector<Expr> indices;
      std::vector<Expr> masks;
      const ptrdiff_t next = first + 1 + std::ssize(each.indices);
      for (const std::vector<Expr>& at_point : results[i]) {
        masks.push_back(steps[i].points[values.size()].exists());
        values.push_back(at_point[first]);
        indices.push_back(flat_index(each.buffer, {at_point.begin() + first + 1, at_point.begin() + next}));
      }
      const Expr mask = std::ranges::all_of(masks, is_true) ? Expr() : concatenate(masks);
      vectors.emplace_back(Store{flat_.view_of(each.buffer), {concatenate(indices)}, concatenate(values), mask});
      first = next;
    }
    out_.add(guarded(steps[i].guard, sequence(vectors)));
  }
}

/// Gives the part's name a value at each point of the step.
void Evaluator::define(const Part& part, Step& step) {
  const auto* element = part.value.as<Load>();
  const VarSet variables = variables_in(part.original);
  std::vector<Expr> keys;
  std::vector<Expr> missing;
  for (const Point& point : step.points) {
    Expr key = substitute(part.value, point.values);
    if (element) {
      // Points that differ only along axes that the load ignores then have one key.
      Load masked = *key.as<Load>();
      masked.mask = both(step.guard, masked.mask);
      for (const auto& [var, guard] : point.guards) {
        if (variables.contains(var)) masked.mask = both(masked.mask, guard);
      }
      key = masked;
    }
    if (known_.try_emplace(key).second) missing.push_back(key);
    keys.push_back(key);
  }

  std::vector<Expr> values;
  if (element && !missing.empty()) {
    values = load(missing, part.name.name());
  } else if (divides_by_row(part) && !missing.empty()) {
    values = divide(missing, step.guard);
  } else {
    for (const Expr& value : missing) values.push_back(out_.let(part.name.name() + "_value", value));
  }
  for (size_t i = 0; i < missing.size(); ++i) known_[missing[i]] = values[i];
  for (size_t i = 0; i < keys.size(); ++i) step.points[i].values[part.name] = known_[keys[i]];
}

/// As one gather, which lowering cuts into the widest accesses that it can.
std::vector<Expr> Evaluator::load(const std::vector<Expr>& loads, const std::string& name) {
  std::vector<Expr> indices;
  std::vector<Expr> masks;
  for (const Expr& each : loads) {
    indices.push_back(each.as<Load>()->indices[0]);
    masks.push_back(each.as<Load>()->mask);
  }
  const Expr mask = std::ranges::all_of(masks, is_true) ? Expr() : concatenate(masks);
  const Expr lanes = out_.let(name + "_values", Load{loads[0].as<Load>()->buffer, {concatenate(indices)}, mask});
  std::vector<Expr> values;
  for (int lane = 0; lane < std::ssize(loads); ++lane) values.push_back(extract_lane(lanes, lane));
  return values;
}

Expr Evaluator::named(const std::string& name, const Expr& value) {
  Expr& known = known_[value];
  if (!known) known = out_.let(name, value);
  return known;
}

bool Evaluator::divides_by_row(const Part& part) const {
  // Other languages promise neither that a reciprocal is correctly rounded, nor that `fma` is fused.
  if (target_.kind != TargetKind::cuda || !is_float_division(part.original) || part.original.type().bits > 32)
    return false;
  const Binary& division = *part.original.as<Binary>();
  return uses_any(division.a, columns_) && !uses_any(division.b, columns_);
}

// With the divisor's correctly rounded reciprocal, a product and one correction give the correctly rounded quotient,
// unless something overflows or underflows (Markstein; Brisebarre, Muller and Raina 2004). Overflow leaves a NaN, and
// the bounds below rule out the other. Where they fail, the whole step is divided as written.
std::vector<Expr> Evaluator::divide(const std::vector<Expr>& divisions, const Expr& guard) {
  constexpr int kDivisorRange = 30;
  constexpr int kLeastQuotient = -70;
  const Buffer quotients = out_.allocate("quotients", kFloat32, {int64(std::ssize(divisions))}, Scope::local);
  Expr is_exact = boolean(true);
  std::vector<Stmt> as_written;
  std::vector<Expr> elements;
  for (const Expr& division : divisions) {
    const Expr a = out_.let("dividend", cast(kFloat32, division.as<Binary>()->a));
    const Expr b = named("divisor", cast(kFloat32, division.as<Binary>()->b));
    const Expr reciprocal = named("reciprocal", binary(BinaryOp::div, two_to_the(0), b));
    const Expr is_moderate =
        named("is_moderate", both(ge(b, two_to_the(-kDivisorRange)), le(b, two_to_the(kDivisorRange))));
    const Expr estimate = a * reciprocal;
    const Expr quotient = out_.let("quotient", fused(-fused(estimate, b, -a), reciprocal, estimate));
    const Expr is_normal = either(ge(call(Intrinsic::abs, {quotient}), two_to_the(kLeastQuotient)), eq(a, 0));
    is_exact = both(is_exact, both(is_moderate, is_normal));

    const Expr index = int64(std::ssize(elements));
    out_.add(Store{quotients, {index}, quotient});
    as_written.emplace_back(Store{quotients, {index}, binary(BinaryOp::div, a, b)});
    elements.push_back(cast(division.type(), Load{quotients, {index}}));
  }
  out_.add(If{both(guard, negation(is_exact)), sequence(as_written)});
  for (Expr& element : elements) element = out_.let("quotient", element);
  return elements;
}

}  // namespace treadle::reduce
