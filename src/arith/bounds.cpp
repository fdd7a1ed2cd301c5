#include "arith/bounds.h"

namespace treadle {
namespace {

constexpr Wide kInfinity = Bounds::kInfinity;

bool is_infinite(Wide value) { return value <= -kInfinity || value >= kInfinity; }

Wide saturated_product(Wide a, Wide b) {
  Wide product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
  return std::clamp(product, -kInfinity, kInfinity);
}

/// An end that is infinite on the wrong side says only "very far", which the largest finite end also says.
Bounds between(Wide min, Wide max) {
  return {std::clamp(min, -kInfinity, kInfinity - 1), std::clamp(max, 1 - kInfinity, kInfinity)};
}

}  // namespace

Bounds Bounds::of(DataType type) {
  if (type.is_bool()) return {0, 1};
  const Wide count = Wide{1} << type.bits;
  return type.is_signed() ? Bounds{-count / 2, count / 2 - 1} : Bounds{0, count - 1};
}

Bounds operator+(const Bounds& a, const Bounds& b) {
  return between(is_infinite(a.min) || is_infinite(b.min) ? -kInfinity : a.min + b.min,
                 is_infinite(a.max) || is_infinite(b.max) ? kInfinity : a.max + b.max);
}

Bounds operator-(const Bounds& a) { return {-a.max, -a.min}; }

Bounds operator*(const Bounds& a, const Bounds& b) {
  const auto [min, max] = std::minmax({saturated_product(a.min, b.min), saturated_product(a.min, b.max),
                                       saturated_product(a.max, b.min), saturated_product(a.max, b.max)});
  return between(min, max);
}

// Dividing by zero gives an unspecified value, so both of these may ignore it.

Bounds floor_div(const Bounds& a, const Bounds& b) {
  if (b.min < 0) return {-a.magnitude(), a.magnitude()};
  const Wide least = std::max<Wide>(b.min, 1);
  const Wide most = std::max<Wide>(b.max, 1);
  return {is_infinite(a.min) ? a.min : floor_quotient(a.min, a.min < 0 ? least : most),
          is_infinite(a.max) ? a.max : floor_quotient(a.max, a.max < 0 ? most : least)};
}

Bounds floor_mod(const Bounds& a, const Bounds& b) {
  const Bounds by_divisor{std::min<Wide>(is_infinite(b.min) ? b.min : b.min + 1, 0),
                          std::max<Wide>(is_infinite(b.max) ? b.max : b.max - 1, 0)};
  return a.min >= 0 && b.min >= 0 ? Bounds{0, std::min(a.max, by_divisor.max)} : by_divisor;
}

Bounds minimum(const Bounds& a, const Bounds& b) { return {std::min(a.min, b.min), std::min(a.max, b.max)}; }
Bounds maximum(const Bounds& a, const Bounds& b) { return {std::max(a.min, b.min), std::max(a.max, b.max)}; }
Bounds hull(const Bounds& a, const Bounds& b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

Bounds intersection(const Bounds& a, const Bounds& b) {
  const Bounds both{std::max(a.min, b.min), std::min(a.max, b.max)};
  return both.min <= both.max ? both : a;  // contradictory facts: the code is dead, and any answer will do
}

}  // namespace treadle
