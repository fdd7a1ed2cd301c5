// Floor division in normal form. Here / rounds down, % goes with it, and every divisor is taken to be positive, since
// dividing by zero has no specified result.

#include "arith/normal_form.h"
#include "support/stack.h"

namespace treadle {

// (q*b + r) / b  =>  q + r / b
Split NormalForms::divide(const Sum& a, const Sum& b) {
  const Split plain = split_multiples(a, b);
  const Split rest = with_stack_room([&] { return divide_rest(plain.remainder, b); });
  return {plain.quotient + rest.quotient, rest.remainder};
}

Split NormalForms::divide_rest(const Sum& a, const Sum& b) {
  // a / b  =>  q, when q*b <= a < (q + 1)*b
  if (const Bounds quotient = floor_div(bounds(a), bounds(b)); quotient.is_single()) {
    return {quotient.min, a - b * quotient.min};
  }
  if (is_nonnegative(a) && is_nonnegative(b - a - 1)) return {0, a};

  // (g*x + y) / (g*c)  =>  x / c, and the remainder is g * (x % c) + y, when 0 <= y < g
  if (const auto coarse = coarsen(a, b.content())) {
    const auto& [step, parts] = *coarse;
    const Split inner = divide(parts.quotient, split_multiples(b, step).quotient);
    return {inner.quotient, inner.remainder * step + parts.remainder};
  }

  std::optional<Sum> quotient;
  std::optional<Sum> remainder;
  if (const std::optional<AtomId> lone = a.lone_atom()) {
    const Atom& inner = atom(*lone);
    // (x / c + k) / b  =>  (x + k*c) / (c*b)
    if (inner.kind == Atom::Kind::quotient) quotient = divide(inner.a + inner.b * a.constant, inner.b * b).quotient;
    // x % (b*c) / b  =>  x / b % c
    if (inner.kind == Atom::Kind::remainder && a.constant == 0) {
      const Split times = split_multiples(inner.b, b);
      if (times.remainder == 0 && bounds(times.quotient).min >= 0) {
        const Split by_b = divide(inner.a, b);
        return {divide(by_b.quotient, times.quotient).remainder, by_b.remainder};
      }
    }
  }
  // (k * (x % c) + y) % b  =>  (k*x + y) % b, when b divides k*c
  for (const Term& term : a.terms) {
    const Atom& inner = atom(term.atoms[0]);
    if (term.atoms.size() == 1 && inner.kind == Atom::Kind::remainder &&
        split_multiples(inner.b * term.scale, b).remainder == 0) {
      remainder = divide(a - Sum(term) + inner.a * term.scale, b).remainder;
      break;
    }
  }
  return {quotient ? *quotient : Sum::of(compound(Atom::Kind::quotient, a, b)),
          remainder ? *remainder : Sum::of(compound(Atom::Kind::remainder, a, b))};
}

std::optional<std::pair<Wide, Split>> NormalForms::coarsen(const Sum& sum, Wide multiple_of) {
  std::vector<Wide> scales;
  scales.reserve(sum.terms.size());
  for (const Term& term : sum.terms) scales.push_back(std::max(term.scale, -term.scale));
  std::ranges::sort(scales, std::greater());
  // The terms of the quotient are the large ones, so each candidate divides one more of them.
  Wide step = multiple_of;
  for (const Wide scale : scales) {
    step = common_divisor(step, scale);
    if (step == 1) break;
    const Split parts = split_multiples(sum, step);
    const Bounds carry = floor_div(bounds(parts.remainder), Bounds::exactly(step));
    if (carry.is_single()) return {{step, {parts.quotient + carry.min, parts.remainder - Sum(step) * carry.min}}};
  }
  return std::nullopt;
}

Sum NormalForms::recombine(Sum sum) {
  for (size_t position = 0; sum.terms.size() > 1 && position < sum.terms.size(); ++position) {
    const Term term = sum.terms[position];
    for (const AtomId id : term.atoms) {
      if (atom(id).kind != Atom::Kind::remainder) continue;
      if (std::optional<Sum> merged = merge_remainder(sum, term, id)) {
        return with_stack_room([&] { return recombine(std::move(*merged)); });
      }
    }
  }
  return sum;
}

/// `term` is `k * (x % c)`. Looks in `sum` for the term that completes it.
std::optional<Sum> NormalForms::merge_remainder(const Sum& sum, const Term& term, AtomId id) {
  const Atom& remainder = atom(id);
  const Sum k = split_multiples(Sum(term), Sum::of(id)).quotient;
  const Sum quotient = divide(remainder.a, remainder.b).quotient;
  const auto replaced = [&](const Sum& high, const Sum& whole) -> std::optional<Sum> {
    const Sum partner = k * remainder.b * high;
    const auto is_present = [&](const Term& wanted) { return sum.scale_of(wanted.atoms) == wanted.scale; };
    if (partner.is_constant() || !std::ranges::all_of(partner.terms, is_present)) return std::nullopt;
    return sum - Sum(term) - partner + k * whole;
  };
  // c * (x / c) + x % c  =>  x
  if (std::optional<Sum> merged = replaced(quotient, remainder.a)) return merged;
  // c * (x / c % d) + x % c  =>  x % (c*d)
  for (const Term& other : sum.terms) {
    for (const AtomId high : other.atoms) {
      if (atom(high).kind != Atom::Kind::remainder || atom(high).a != quotient) continue;
      const Sum whole = divide(remainder.a, remainder.b * atom(high).b).remainder;
      if (!whole.lone_atom()) continue;  // it would only come apart again
      if (std::optional<Sum> merged = replaced(Sum::of(high), whole)) return merged;
    }
  }
  return std::nullopt;
}

}  // namespace treadle
