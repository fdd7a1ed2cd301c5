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

/// Divides each of `numbers` in place. One division in a loop is quick to compile, and as the operands move past it
/// in a ring, they can stay in registers.
Stmt divide_in_loop(const Buffer& numbers, const std::vector<Expr>& divisors) {
  Writer out;
  const int64_t count = std::ssize(divisors);
  const auto turn = [&](const Buffer& ring, const Expr& last) {
    std::vector<Stmt> moves;
    for (int64_t i = 1; i < count; ++i) moves.emplace_back(Store{ring, {int64(i - 1)}, Load{ring, {int64(i)}}});
    moves.emplace_back(Store{ring, {int64(count - 1)}, last});
    return sequence(moves);
  };
  Writer body;
  Expr divisor = divisors[0];
  if (!std::ranges::all_of(divisors, [&](const Expr& each) { return identical(each, divisor); })) {
    const Buffer ring = out.allocate("divisors", kFloat32, {int64(count)}, Scope::local);
    for (int64_t i = 0; i < count; ++i) out.add(Store{ring, {int64(i)}, divisors[i]});
    divisor = body.let("divisor", Load{ring, {int64(0)}});
    body.add(turn(ring, divisor));
  }
  body.add(turn(numbers, body.let("quotient", binary(BinaryOp::div, Load{numbers, {int64(0)}}, divisor))));
  out.add(For{.var = Var("turn", kInt64), .extent = int64(count), .body = body.finish(), .unroll_steps = 1});
  return out.finish();
}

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
    define(part, steps);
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

/// The part at one point. Points that differ only along axes that a load ignores give the same load.
Expr Evaluator::Part::at(const Point& point, const Expr& guard, const VarSet& variables) const {
  const Expr here = substitute(value, point.values);
  if (!value.as<Load>()) return here;
  Load masked = *here.as<Load>();
  masked.mask = both(guard, masked.mask);
  for (const auto& [var, exists] : point.guards) {
    if (variables.contains(var)) masked.mask = both(masked.mask, exists);
  }
  return masked;
}

/// Gives the part's name a value at each point of the steps.
void Evaluator::define(const Part& part, std::vector<Step>& steps) {
  const VarSet variables = variables_in(part.original);
  std::vector<Expr> keys;
  std::vector<Batch> missing;
  for (const Step& step : steps) {
    Batch batch{step.guard};
    for (const Point& point : step.points) {
      keys.push_back(part.at(point, step.guard, variables));
      if (known_.try_emplace(keys.back()).second) batch.exprs.push_back(keys.back());
    }
    if (!batch.exprs.empty()) missing.push_back(std::move(batch));
  }

  if (part.value.as<Load>()) {
    for (const Batch& batch : missing) load(batch.exprs, part.name.name());
  } else if (divides_by_row(part) && !missing.empty()) {
    divide(missing);
  } else {
    for (const Batch& batch : missing) {
      for (const Expr& value : batch.exprs) known_[value] = out_.let(part.name.name() + "_value", value);
    }
  }
  auto key = keys.begin();
  for (Step& step : steps) {
    for (Point& point : step.points) point.values[part.name] = known_[*key++];
  }
}

/// As one gather, which lowering cuts into the widest accesses that it can.
void Evaluator::load(const std::vector<Expr>& loads, const std::string& name) {
  std::vector<Expr> indices;
  std::vector<Expr> masks;
  for (const Expr& each : loads) {
    indices.push_back(each.as<Load>()->indices[0]);
    masks.push_back(each.as<Load>()->mask);
  }
  const Expr mask = std::ranges::all_of(masks, is_true) ? Expr() : concatenate(masks);
  const Expr lanes = out_.let(name + "_values", Load{loads[0].as<Load>()->buffer, {concatenate(indices)}, mask});
  for (int lane = 0; lane < std::ssize(loads); ++lane) known_[loads[lane]] = extract_lane(lanes, lane);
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
// unless something overflows or underflows (Markstein; Brisebarre, Muller and Raina 2004). A thread with an operand
// that is large or small enough for that divides as written.
void Evaluator::divide(const std::vector<Batch>& batches) {
  constexpr int kDivisorRange = 30;
  constexpr int kDividendRange = 95;
  // In the order of magnitudes, but with zero last.
  const auto rank = [](const Expr& number) { return reinterpret(kUInt32, number) * 2 - 1; };
  const Expr least_allowed = rank(two_to_the(-kDividendRange));

  std::vector<Expr> divisions;
  for (const Batch& batch : batches) divisions.insert(divisions.end(), batch.exprs.begin(), batch.exprs.end());
  const Buffer quotients = out_.allocate("quotients", kFloat32, {int64(std::ssize(divisions))}, Scope::local);
  std::vector<Expr> divisors;
  Expr is_moderate = boolean(true);
  Expr least = least_allowed;
  Expr most = two_to_the(0);
  std::vector<Stmt> by_reciprocal;
  for (const Batch& batch : batches) {
    Expr new_least = least;
    Expr new_most = most;
    for (const Expr& division : batch.exprs) {
      const Expr a = out_.let("dividend", cast(kFloat32, division.as<Binary>()->a));
      const Expr b = named("divisor", cast(kFloat32, division.as<Binary>()->b));
      const Expr reciprocal = named("reciprocal", binary(BinaryOp::div, two_to_the(0), b));
      if (std::ranges::none_of(divisors, [&](const Expr& each) { return identical(each, b); }))
        is_moderate = both(is_moderate, both(ge(b, two_to_the(-kDivisorRange)), le(b, two_to_the(kDivisorRange))));
      new_least = minimum(new_least, rank(a));
      new_most = maximum(new_most, call(Intrinsic::abs, {a}));

      const Expr index = int64(std::ssize(divisors));
      out_.add(Store{quotients, {index}, a});
      const Expr estimate = a * reciprocal;
      by_reciprocal.emplace_back(Store{quotients, {index}, fused(-fused(estimate, b, -a), reciprocal, estimate)});
      divisors.push_back(b);
    }
    least = out_.let("least", select(batch.guard, new_least, least));
    most = out_.let("most", select(batch.guard, new_most, most));
  }
  is_moderate = both(is_moderate, both(ge(least, least_allowed), le(most, two_to_the(kDividendRange))));
  out_.add(If{is_moderate, sequence(by_reciprocal), divide_in_loop(quotients, divisors)});
  for (int64_t i = 0; i < std::ssize(divisions); ++i)
    known_[divisions[i]] = out_.let("quotient", cast(divisions[i].type(), Load{quotients, {int64(i)}}));
}

}  // namespace treadle::reduce
