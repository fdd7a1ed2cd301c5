// Polynomials with integer coefficients, over atoms that are only numbers here.

#pragma once

#include <optional>
#include <vector>

#include "arith/bounds.h"

namespace treadle {

using AtomId = int;

/// A product of atoms, sorted. An atom appears once for each power.
using Monomial = std::vector<AtomId>;

struct Term {
  Monomial atoms;
  Wide scale;

  auto operator<=>(const Term&) const = default;
};

/// Thrown when a coefficient leaves the range of `Wide`. Whoever asked gives up on that one question.
struct CoefficientOverflow {};

/// `constant` plus the terms, which are sorted, distinct and not zero.
struct Sum {
  std::vector<Term> terms;
  Wide constant = 0;

  Sum() = default;
  Sum(Wide value) : constant(value) {}
  explicit Sum(const Term& term);
  static Sum of(AtomId atom) { return Sum(Term{{atom}, 1}); }

  auto operator<=>(const Sum&) const = default;

  bool is_constant() const { return terms.empty(); }
  /// The atom, if the terms are that one atom with scale 1. The constant may be anything.
  std::optional<AtomId> lone_atom() const;
  Wide scale_of(const Monomial& atoms) const;
  /// The greatest common divisor of all coefficients.
  Wide content() const;
  size_t degree() const;
};

Sum operator+(const Sum& a, const Sum& b);
Sum operator-(const Sum& a, const Sum& b);
Sum operator*(const Sum& a, const Sum& b);

/// `dividend == quotient * divisor + remainder`
struct Split {
  Sum quotient;
  Sum remainder;
};

/// Takes out of `dividend` the terms that are plainly multiples of `divisor`. A constant divisor, which must be
/// positive, leaves a constant in [0, divisor).
Split split_multiples(const Sum& dividend, const Sum& divisor);

/// As `split_multiples` by the atom, if it has no higher power than the first.
std::optional<Split> split_linear(const Sum& sum, AtomId atom);

Wide common_divisor(Wide a, Wide b);

}  // namespace treadle
