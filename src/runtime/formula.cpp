#include "runtime/formula.h"

#include <algorithm>

#include "runtime/small_buffer.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

using Op = Formula::Op;

int64_t quotient(int64_t a, int64_t b) {
  if (b == -1) return saturating_sub(0, a);
  return b == 0 ? 0 : a / b;
}

int64_t remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

/// Whether rounding `a / b` down differs from rounding it towards zero.
bool floors_lower(int64_t a, int64_t b) { return remainder(a, b) != 0 && (a < 0) != (b < 0); }

int64_t shifted_left(int64_t value, int64_t count) {
  if (count >= 63) return saturating_mul(saturating_mul(value, int64_t{1} << 62), 2);
  return saturating_mul(value, int64_t{1} << std::max<int64_t>(count, 0));
}

int64_t apply(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::add: return saturating_add(a, b);
    case Op::sub: return saturating_sub(a, b);
    case Op::mul: return saturating_mul(a, b);
    case Op::div: return quotient(a, b);
    case Op::mod: return remainder(a, b);
    case Op::floor_div: return quotient(a, b) - (floors_lower(a, b) ? 1 : 0);
    case Op::floor_mod: return remainder(a, b) + (floors_lower(a, b) ? b : 0);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return shifted_left(a, b);
    case Op::shift_right: return a >> std::clamp<int64_t>(b, 0, 63);
    case Op::eq: return a == b ? 1 : 0;
    case Op::ne: return a != b ? 1 : 0;
    case Op::lt: return a < b ? 1 : 0;
    case Op::le: return a <= b ? 1 : 0;
    default: broken("a formula's operator takes two values");
  }
}

}  // namespace

int64_t evaluate_tokens(std::span<const Formula::Token> tokens, std::span<const uint64_t> frame) {
  constexpr size_t kUsualDepth = 64;
  SmallBuffer<int64_t, kUsualDepth> stack(kUsualDepth);
  size_t depth = 0;
  for (const auto& [op, operand] : tokens) {
    if (op == Op::constant || op == Op::slot) {
      if (depth == stack.size()) stack.resize(2 * depth);
      stack[depth++] = op == Op::slot ? static_cast<int64_t>(frame[operand]) : operand;
    } else if (op == Op::wrap) {
      const auto bits = static_cast<int>(operand);
      stack[depth - 1] = wrap_to(bits < 0 ? int_type(-bits) : uint_type(bits), stack[depth - 1]);
    } else if (op == Op::select) {
      depth -= 2;
      stack[depth - 1] = stack[depth - 1] != 0 ? stack[depth] : stack[depth + 1];
    } else {
      --depth;
      stack[depth - 1] = apply(op, stack[depth - 1], stack[depth]);
    }
  }
  if (depth != 1) broken("a formula gives one value");
  return stack[0];
}

}  // namespace treadle::runtime
