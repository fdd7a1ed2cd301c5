// What can be said of a sum without knowing its value: constant bounds, symbolic bounds and divisibility.

#include "arith/normal_form.h"
#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

constexpr Wide kLargestSize = Wide{1} << 56;
constexpr Wide kTypicalSize = 256;
constexpr Wide kTypicalTrips = Wide{1} << 32;

/// Everything from zero to the all-ones number that is as long as `value`.
Bounds as_many_bits_as(Wide value) {
  Wide ones = 0;
  while (ones < value) ones = ones * 2 + 1;
  return {0, ones};
}

/// The result before it wraps.
Bounds bounds_of_binary(BinaryOp op, const Bounds& a, const Bounds& b, int bits) {
  const bool both_nonnegative = a.min >= 0 && b.min >= 0;
  const bool count_is_valid = b.within({0, bits - 1});
  const auto scale = [&] { return Bounds{Wide{1} << b.min, Wide{1} << b.max}; };
  using enum BinaryOp;
  switch (op) {
    case add: return a + b;
    case sub: return a + -b;
    case mul: return a * b;
    case div: return both_nonnegative ? treadle::floor_div(a, b) : Bounds{-a.magnitude(), a.magnitude()};
    case mod: return intersection(hull(a, {0, 0}), {1 - b.magnitude(), b.magnitude() - 1});
    case floor_div: return treadle::floor_div(a, b);
    case floor_mod: return treadle::floor_mod(a, b);
    case min: return minimum(a, b);
    case max: return maximum(a, b);
    case bit_and:
      if (both_nonnegative) return {0, std::min(a.max, b.max)};
      return a.min < 0 && b.min < 0 ? Bounds() : Bounds{0, a.min < 0 ? b.max : a.max};
    case bit_or:
    case bit_xor: return both_nonnegative ? as_many_bits_as(std::max(a.max, b.max)) : Bounds();
    case shift_left: return count_is_valid ? a * scale() : Bounds();
    case shift_right: return count_is_valid ? treadle::floor_div(a, scale()) : hull(a, {0, 0});
    default: return {};
  }
}

}  // namespace

Bounds NormalForms::bounds(const Sum& sum, Sizes sizes) {
  const auto clamped = [](Wide value) { return Bounds::exactly(value) * Bounds::exactly(1); };
  Bounds terms = Bounds::exactly(0);
  for (const Term& term : sum.terms) {
    Bounds product = clamped(term.scale);
    for (const AtomId id : term.atoms) product = product * bounds(id, sizes);
    terms = terms + product;
  }
  const auto opposite = [](const Term& a, const Term& b) { return a.scale == -b.scale && a.atoms == b.atoms; };
  for (const Sum& fact : facts_) {
    if (sizes == Sizes::typical) break;
    if (fact.terms == sum.terms) terms = intersection(terms, {.min = -fact.constant});
    if (std::ranges::equal(fact.terms, sum.terms, opposite)) terms = intersection(terms, {.max = fact.constant});
  }
  return terms + clamped(sum.constant);
}

Bounds NormalForms::bounds(const Expr& expr, Sizes sizes) {
  if (expr.type().is_bool()) return Bounds::of(kBool);
  return expr.type().is_scalar() ? bounds(exact(expr), sizes) : bounds(opaque(expr), sizes);
}

Bounds NormalForms::bounds(AtomId id, Sizes sizes) {
  if (const auto known = memory_.bounds.find({id, sizes}); known != memory_.bounds.end()) return known->second;
  const Atom& node = atom(id);
  // Looking into a node may consult facts that mention it. They find this answer instead of asking again.
  if (node.expr) memory_.bounds[{id, sizes}] = Bounds::of(node.expr.type());
  Bounds result = with_stack_room([&] {
    switch (node.kind) {
      case Atom::Kind::quotient: return floor_div(bounds(node.a, sizes), bounds(node.b, sizes));
      case Atom::Kind::remainder: return floor_mod(bounds(node.a, sizes), bounds(node.b, sizes));
      case Atom::Kind::min: return minimum(bounds(node.a, sizes), bounds(node.b, sizes));
      case Atom::Kind::max: return maximum(bounds(node.a, sizes), bounds(node.b, sizes));
      default: return binding_of(id) ? bounds_of_variable(id, sizes) : bounds_of_node(node.expr, sizes);
    }
  });
  for (const Sum& fact : facts_) {
    if (sizes == Sizes::typical || fact.terms.size() != 1 || fact.terms[0].atoms != Monomial{id}) continue;
    const Wide scale = fact.terms[0].scale;
    result = intersection(result, scale > 0 ? Bounds{.min = -floor_quotient(fact.constant, scale)}
                                            : Bounds{.max = floor_quotient(fact.constant, -scale)});
  }
  memory_.bounds[{id, sizes}] = result;
  return result;
}

Bounds NormalForms::bounds_of_variable(AtomId id, Sizes sizes) {
  const Binding& binding = *binding_of(id);
  const Wide largest = sizes == Sizes::typical ? kTypicalSize : kLargestSize;
  const Bounds of_type = Bounds::of(atom(id).expr.type());
  switch (binding.kind) {
    case Binding::Kind::size: return intersection(of_type, {0, largest});
    case Binding::Kind::stride: return intersection(of_type, {-largest, largest});
    case Binding::Kind::value: return bounds(binding.sum, sizes);
    default: {
      const Wide extent = std::min(bounds(binding.sum, sizes).max, Bounds::of(kInt64).max);
      const bool is_data = sizes == Sizes::typical && extent == Bounds::of(kInt64).max;
      return {0, std::max<Wide>((is_data ? kTypicalTrips : extent) - 1, 0)};
    }
  }
}

Bounds NormalForms::bounds_of_node(const Expr& expr, Sizes sizes) {
  const DataType type = expr.type();
  // Whether a node wraps is judged at any size, or a value that is meant to wrap would pass for a small one.
  const auto of = [&](const Expr& operand) { return bounds(operand, type.is_vector() ? sizes : Sizes::any); };
  const Bounds result = match(
      expr, [&](const Cast& node) { return node.value.type().is_float() ? Bounds() : of(node.value); },
      [&](const Binary& node) { return bounds_of_binary(node.op, of(node.a), of(node.b), type.bits); },
      [&](const Select& node) { return hull(bounds(node.then, sizes), bounds(node.otherwise, sizes)); },
      [&](const Broadcast& node) { return of(node.value); },
      [&](const Ramp& node) { return of(node.base) + of(node.stride) * Bounds{0, node.lanes - 1}; },
      [&](const Shuffle& node) {
        Bounds all = of(node.vectors[0]);
        for (const Expr& vector : node.vectors) all = hull(all, of(vector));
        return all;
      },
      [&](const Call& node) {
        const bool counts_bits = node.intrinsic == Intrinsic::popcount || node.intrinsic == Intrinsic::clz;
        return counts_bits ? Bounds{0, type.bits} : Bounds();
      },
      [](const auto&) { return Bounds(); });
  return result.fits(type) ? result : Bounds::of(type);
}

Wide NormalForms::known_factor(const Sum& sum) {
  const auto of_terms = [&](const Sum& each) {
    Wide factor = common_divisor(each.constant, 0);
    for (const Term& term : each.terms) {
      Wide product = term.scale;
      for (const AtomId id : term.atoms) {
        if (Bounds::exactly(product).fits(kInt32)) product *= known_factor(id);
      }
      factor = common_divisor(factor, product);
    }
    return factor;
  };
  Wide factor = of_terms(sum);
  // `x % m` differs from `x` by a multiple of `m`, which shows that `x + -x % m` is one.
  for (const Term& term : sum.terms) {
    if (factor != 1 || term.atoms.size() != 1 || (term.scale != 1 && term.scale != -1)) continue;
    const Atom node = atom(term.atoms[0]);
    if (node.kind != Atom::Kind::remainder || !node.b.is_constant() || node.b.constant == 0) continue;
    try {
      factor = common_divisor(node.b.constant, of_terms(sum - Sum(term) + node.a * term.scale));
    } catch (const CoefficientOverflow&) {
      return factor;
    }
  }
  return factor;
}

Wide NormalForms::known_factor(AtomId id) {
  if (const auto known = memory_.factors.find(id); known != memory_.factors.end()) return known->second;
  const Atom& node = atom(id);
  const Binding* binding = binding_of(id);
  Wide factor = with_stack_room([&]() -> Wide {
    if (binding && binding->kind == Binding::Kind::value) return known_factor(binding->sum);
    if (node.kind == Atom::Kind::opaque || node.kind == Atom::Kind::quotient) return 1;
    return common_divisor(known_factor(node.a), known_factor(node.b));
  });
  if (!Bounds::exactly(factor).fits(kInt64)) factor = 1;
  memory_.factors.try_emplace(id, factor);
  return factor;
}

bool NormalForms::uses_any(AtomId id, const VarSet& vars) const {
  std::set<AtomId> seen;
  for (std::vector<AtomId> pending{id}; !pending.empty();) {
    const AtomId next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    if (treadle::uses_any(atom(next).expr, vars)) return true;
    for (const Sum* operand : {&atom(next).a, &atom(next).b}) {
      for (const Term& term : operand->terms) pending.insert(pending.end(), term.atoms.begin(), term.atoms.end());
    }
  }
  return false;
}

std::optional<std::pair<Sum, Sum>> NormalForms::interval_over(const Sum& sum, IntervalQuery& query) {
  Sum low = sum.constant;
  Sum high = sum.constant;
  for (const Term& term : sum.terms) {
    Sum least = term.scale;
    Sum most = term.scale;
    bool is_monotone = true;
    for (const AtomId id : term.atoms) {
      if (!query.answers.contains(id)) query.answers[id] = with_stack_room([&] { return interval_over(id, query); });
      const auto& ends = query.answers[id];
      if (!ends) return std::nullopt;
      least = least * ends->first;
      most = most * ends->second;
      is_monotone &= term.atoms.size() == 1 || bounds(ends->first).min >= 0;
    }
    const auto varies = [&](AtomId id) { return uses_any(id, query.vars); };
    if (!is_monotone && std::ranges::any_of(term.atoms, varies)) return std::nullopt;
    if (term.scale < 0) std::swap(least, most);
    low = low + least;
    high = high + most;
  }
  return {{recombine(low), recombine(high)}};
}

std::optional<std::pair<Sum, Sum>> NormalForms::interval_over(AtomId id, IntervalQuery& query) {
  const Atom& node = atom(id);
  const auto by_constants = [&]() -> std::optional<std::pair<Sum, Sum>> {
    const Bounds range = bounds(id, Sizes::any);
    if (range.magnitude() >= Bounds::of(kInt32).max) return std::nullopt;
    return {{range.min, range.max}};
  };
  if (node.kind == Atom::Kind::opaque) {
    if (node.expr.effect() == Effect::none && !uses_any(id, query.vars)) return {{Sum::of(id), Sum::of(id)}};
    const Binding* binding = binding_of(id);
    const auto ends = binding && binding->is_symbolic() ? interval_over(binding->sum, query) : std::nullopt;
    if (!ends) return by_constants();
    return binding->kind == Binding::Kind::value ? *ends : std::pair<Sum, Sum>(0, ends->second - 1);
  }

  const auto a = interval_over(node.a, query);
  const auto b = interval_over(node.b, query);
  if (node.kind == Atom::Kind::min || node.kind == Atom::Kind::max) {
    if (!a || !b) return by_constants();
    return {{extreme(node.kind, a->first, b->first), extreme(node.kind, a->second, b->second)}};
  }
  if (!b || b->first != b->second) return by_constants();
  const Sum& divisor = b->first;  // `node.b` may name one of the variables
  const std::pair<Sum, Sum> any_remainder(0, divisor - 1);
  if (!a) return node.kind == Atom::Kind::remainder ? any_remainder : by_constants();
  const Split low = divide(a->first, divisor);
  const Split high = divide(a->second, divisor);
  if (node.kind == Atom::Kind::quotient) return {{low.quotient, high.quotient}};
  return low.quotient == high.quotient ? std::pair(low.remainder, high.remainder) : any_remainder;
}

}  // namespace treadle
