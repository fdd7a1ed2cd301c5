// Facts and proofs. Every comparison comes down to `sum >= 0`, which is shown from constant bounds, after a short
// search that subtracts facts and replaces atoms by their symbolic bounds.

#include "arith/normal_form.h"
#include "ir/operators.h"

namespace treadle {
namespace {

constexpr int kProofDepth = 8;
constexpr int kProofSteps = 48;

BinaryOp opposite_of(BinaryOp op) {
  using enum BinaryOp;
  switch (op) {
    case eq: return ne;
    case ne: return eq;
    case lt: return ge;
    case le: return gt;
    case gt: return le;
    default: return lt;
  }
}

/// The sum that is >= 0 exactly when the ordering `a op b` holds.
Sum slack_of(BinaryOp op, const Sum& a, const Sum& b) {
  switch (op) {
    case BinaryOp::lt: return b - a - 1;
    case BinaryOp::le: return b - a;
    case BinaryOp::gt: return a - b - 1;
    default: return a - b;
  }
}

}  // namespace

void NormalForms::assume(const Expr& condition) {
  std::vector<Sum> learnt;
  std::set<std::pair<const void*, bool>> seen;
  for (std::vector<std::pair<Expr, bool>> pending{{condition, true}}; !pending.empty();) {
    const auto [next, holds] = pending.back();
    pending.pop_back();
    if (!seen.emplace(next.address(), holds).second) continue;
    if (const auto* negated = next.as<Not>()) pending.emplace_back(negated->value, !holds);
    const auto* node = next.as<Binary>();
    if (!node || next.type().is_vector()) continue;
    if (node->op == (holds ? BinaryOp::logical_and : BinaryOp::logical_or)) {
      pending.insert(pending.end(), {{node->a, holds}, {node->b, holds}});
    }
    if (!is_comparison(node->op) || !node->a.type().is_integer() || next.effect() != Effect::none) continue;
    const BinaryOp op = holds ? node->op : opposite_of(node->op);
    const Sum a = exact(node->a);
    const Sum b = exact(node->b);
    if (op == BinaryOp::eq) learnt.push_back(b - a);
    if (op != BinaryOp::ne) learnt.push_back(slack_of(op, a, b));
  }
  for (const Sum& fact : learnt) {
    if (fact.is_constant()) continue;
    facts_.push_back(fact);
    memory_ = {};
  }
}

void NormalForms::forget_facts_after(size_t count) {
  if (count == facts_.size()) return;
  facts_.resize(count);
  memory_ = {};
}

bool NormalForms::is_nonnegative(const Sum& sum) {
  int budget = kProofSteps;
  try {
    return search_proof(sum, kProofDepth, budget);
  } catch (const CoefficientOverflow&) {
    return false;
  }
}

bool NormalForms::search_proof(const Sum& sum, int depth, int& budget) {
  const Bounds range = bounds(sum);
  if (range.min >= 0) return true;
  if (range.max < 0 || depth == 0 || --budget < 0) return false;
  const auto holds = [&](const Sum& smaller) { return search_proof(smaller, depth - 1, budget); };

  for (const Sum& fact : facts_) {
    const Term& lead = fact.terms.back();
    const Wide scale = sum.scale_of(lead.atoms);
    if (scale == 0 || (scale < 0) != (lead.scale < 0)) continue;
    // With m > 0, sum >= 0 follows from m * sum + (m - 1) >= k * fact. These m and k cancel the lead term.
    const Wide shared = common_divisor(scale, lead.scale) * (scale < 0 ? -1 : 1);
    const Wide m = lead.scale / shared;
    const Sum rest = sum * m + (m - 1) - fact * (scale / shared);
    if (rest.terms.size() <= sum.terms.size() && holds(rest)) return true;
  }

  std::vector<AtomId> atoms;
  for (const Term& term : sum.terms) atoms.insert(atoms.end(), term.atoms.begin(), term.atoms.end());
  // An inner variable's bounds may use the outer ones, so it goes first.
  std::ranges::sort(atoms, std::greater(), [&](AtomId id) { return std::pair(atom(id).newest, id); });
  atoms.erase(std::ranges::unique(atoms).begin(), atoms.end());
  for (const AtomId id : atoms) {
    for (const std::vector<Sum>& way : ways_without(sum, id)) {
      if (std::ranges::all_of(way, holds)) return true;
    }
  }
  return false;
}

/// Ways to show `sum >= 0` without the atom. A way works if each of its sums is >= 0.
std::vector<std::vector<Sum>> NormalForms::ways_without(const Sum& sum, AtomId id) {
  const Atom& node = atom(id);
  const Binding* binding = binding_of(id);
  if (node.kind == Atom::Kind::opaque && (!binding || !binding->is_symbolic())) return {};
  const std::optional<Split> linear = split_linear(sum, id);
  if (!linear) return {};
  const Sum& k = linear->quotient;
  const Sum& rest = linear->remainder;
  const auto at = [&](const Sum& value) { return k * value + rest; };
  if (binding && binding->kind == Binding::Kind::value) return {{at(binding->sum)}};

  const bool rises = bounds(k).min >= 0;
  if (!rises && bounds(k).max > 0) return {};
  const auto between_zero_and = [&](const Sum& extent) -> std::vector<std::vector<Sum>> {
    if (k.is_constant() && (rises || extent.is_constant())) return {};  // constant bounds have said as much
    return {{at(rises ? Sum(0) : extent - 1)}};
  };
  switch (node.kind) {
    case Atom::Kind::opaque: return between_zero_and(binding->sum);
    case Atom::Kind::remainder: return between_zero_and(node.b);
    case Atom::Kind::quotient: {
      // b * (a / b) lies in (a - b, a], so multiply through by b.
      const Sum scaled = rises ? node.a - node.b + 1 : node.a;
      return {{k * scaled + rest * node.b + node.b - 1}};
    }
    default:
      if (rises == (node.kind == Atom::Kind::min)) return {{at(node.a), at(node.b)}};
      return {{at(node.a)}, {at(node.b)}};
  }
}

Sum NormalForms::extreme(Atom::Kind kind, const Sum& a, const Sum& b) {
  const bool wants_least = kind == Atom::Kind::min;
  if (is_nonnegative(b - a)) return wants_least ? a : b;
  if (is_nonnegative(a - b)) return wants_least ? b : a;
  return Sum::of(compound(kind, std::max(a, b), std::min(a, b)));
}

/// Something simpler than the comparison of integers, or nothing.
Expr NormalForms::simplify_comparison(const Binary& comparison) {
  const DataType type = comparison.a.type();
  const auto [a, b] = [&]() -> std::pair<Sum, Sum> {
    if (type.is_scalar()) return {exact(comparison.a), exact(comparison.b)};
    return {Sum::of(opaque(comparison.a)), Sum::of(opaque(comparison.b))};  // bounds cover every lane
  }();
  const auto answer = [&](bool value) { return broadcast(boolean(value), type.lanes); };

  if (comparison.op == BinaryOp::eq || comparison.op == BinaryOp::ne) {
    const Sum difference = a - b;
    if (is_nonnegative(difference) && is_nonnegative(b - a)) return answer(comparison.op == BinaryOp::eq);
    const Wide step = (difference - difference.constant).content();
    const bool differ =
        (step != 0 && difference.constant % step != 0) || is_nonnegative(difference - 1) || is_nonnegative(b - a - 1);
    return differ ? answer(comparison.op == BinaryOp::ne) : Expr();
  }

  const Sum slack = slack_of(comparison.op, a, b);
  if (is_nonnegative(slack)) return answer(true);
  if (is_nonnegative(Sum(-1) - slack)) return answer(false);

  // 4*t + lane < 1000  =>  t < 250, so that the lanes of a vector share their guard.
  const auto coarse = type == kInt32 || type == kInt64 ? coarsen(slack, 0) : std::nullopt;
  if (!coarse) return {};
  Sum low;
  for (const Term& term : coarse->second.quotient.terms) {
    if (term.scale < 0) low = low - Sum(term);
  }
  const bool is_floor = low.is_constant();
  if (is_floor) low = -coarse->second.quotient.constant;
  const Sum high = coarse->second.quotient + low + (is_floor ? 0 : 1);
  if (!fits(low, type) || !fits(high, type)) return {};
  const Expr left = to_expr(low, type);
  const Expr right = to_expr(high, type);
  if (!left || !right) return {};
  return is_floor ? le(left, right) : lt(left, right);
}

}  // namespace treadle
