#pragma once

#include <span>

#include "runtime/plan.h"

namespace treadle::runtime {

int64_t evaluate_tokens(std::span<const Formula::Token> tokens, std::span<const uint64_t> frame);

/// The formula's value. Nearly all are one constant or one slot, which cost no call.
inline int64_t evaluate(const Formula& formula, std::span<const uint64_t> frame) {
  if (formula.tokens.size() != 1) return evaluate_tokens(formula.tokens, frame);
  const Formula::Token& only = formula.tokens.front();
  return only.op == Formula::Op::slot ? static_cast<int64_t>(frame[only.operand]) : only.operand;
}

/// These stop at the ends of int64 instead of wrapping.
inline int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

inline int64_t saturating_sub(int64_t a, int64_t b) {
  int64_t difference = 0;
  if (!__builtin_sub_overflow(a, b, &difference)) return difference;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

inline int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

}  // namespace treadle::runtime
