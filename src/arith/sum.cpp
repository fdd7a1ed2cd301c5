#include "arith/sum.h"

#include <iterator>
#include <utility>

namespace treadle {
namespace {

Wide checked_product(Wide a, Wide b) {
  Wide product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw CoefficientOverflow();
  return product;
}

Wide checked_sum(Wide a, Wide b) {
  Wide total = 0;
  if (__builtin_add_overflow(a, b, &total)) throw CoefficientOverflow();
  return total;
}

void add_term(Sum& sum, const Monomial& atoms, Wide scale) {
  if (scale == 0) return;
  if (atoms.empty()) {
    sum.constant = checked_sum(sum.constant, scale);
    return;
  }
  const auto place = std::ranges::lower_bound(sum.terms, atoms, {}, &Term::atoms);
  if (place == sum.terms.end() || place->atoms != atoms) {
    sum.terms.insert(place, {atoms, scale});
    return;
  }
  place->scale = checked_sum(place->scale, scale);
  if (place->scale == 0) sum.terms.erase(place);
}

void add_scaled(Sum& sum, const Sum& other, Wide scale) {
  for (const Term& term : other.terms) add_term(sum, term.atoms, checked_product(term.scale, scale));
  add_term(sum, {}, checked_product(other.constant, scale));
}

std::optional<Term> exact_quotient(const Term& a, const Term& b) {
  if (a.scale % b.scale != 0 || !std::ranges::includes(a.atoms, b.atoms)) return std::nullopt;
  Term quotient{.scale = a.scale / b.scale};
  std::ranges::set_difference(a.atoms, b.atoms, std::back_inserter(quotient.atoms));
  return quotient;
}

}  // namespace

Sum::Sum(const Term& term) { add_term(*this, term.atoms, term.scale); }

std::optional<AtomId> Sum::lone_atom() const {
  if (terms.size() != 1 || terms[0].scale != 1 || terms[0].atoms.size() != 1) return std::nullopt;
  return terms[0].atoms[0];
}

Wide Sum::scale_of(const Monomial& atoms) const {
  const auto found = std::ranges::lower_bound(terms, atoms, {}, &Term::atoms);
  return found != terms.end() && found->atoms == atoms ? found->scale : 0;
}

Wide Sum::content() const {
  Wide divisor = common_divisor(constant, 0);
  for (const Term& term : terms) divisor = common_divisor(divisor, term.scale);
  return divisor;
}

size_t Sum::degree() const {
  size_t highest = 0;
  for (const Term& term : terms) highest = std::max(highest, term.atoms.size());
  return highest;
}

Sum operator+(const Sum& a, const Sum& b) {
  Sum result = a;
  add_scaled(result, b, 1);
  return result;
}

Sum operator-(const Sum& a, const Sum& b) {
  Sum result = a;
  add_scaled(result, b, -1);
  return result;
}

Sum operator*(const Sum& a, const Sum& b) {
  Sum result;
  add_scaled(result, a, b.constant);
  for (const Term& right : b.terms) {
    add_term(result, right.atoms, checked_product(a.constant, right.scale));
    for (const Term& left : a.terms) {
      Monomial atoms;
      std::ranges::merge(left.atoms, right.atoms, std::back_inserter(atoms));
      add_term(result, atoms, checked_product(left.scale, right.scale));
    }
  }
  return result;
}

Split split_multiples(const Sum& dividend, const Sum& divisor) {
  Split split{.remainder = dividend};
  const auto by_degree = [](const Term& term) { return term.atoms.size(); };
  const Term leading =
      divisor.is_constant() ? Term{{}, divisor.constant} : std::ranges::max(divisor.terms, {}, by_degree);
  for (const Term& term : dividend.terms) {
    const std::optional<Term> times = exact_quotient({term.atoms, split.remainder.scale_of(term.atoms)}, leading);
    if (!times) continue;
    Sum smaller = split.remainder - Sum(*times) * divisor;
    if (smaller.terms.size() < split.remainder.terms.size()) split = {split.quotient + Sum(*times), std::move(smaller)};
  }
  if (divisor.is_constant()) {
    split.quotient.constant = floor_quotient(dividend.constant, divisor.constant);
    split.remainder.constant = floor_remainder(dividend.constant, divisor.constant);
  }
  return split;
}

std::optional<Split> split_linear(const Sum& sum, AtomId atom) {
  const auto is_higher = [&](const Term& term) { return std::ranges::count(term.atoms, atom) > 1; };
  if (std::ranges::any_of(sum.terms, is_higher)) return std::nullopt;
  return split_multiples(sum, Sum::of(atom));
}

Wide common_divisor(Wide a, Wide b) {
  while (b != 0) a = std::exchange(b, a % b);
  return a < 0 ? -a : a;
}

}  // namespace treadle
