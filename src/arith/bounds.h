#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "support/data_type.h"

namespace treadle {

/// Holds every value of every integer type, with room to notice an overflow.
using Wide = __int128;

/// Rounding down, and the remainder that goes with it.
constexpr Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr Wide floor_remainder(Wide a, Wide b) { return a - floor_quotient(a, b) * b; }

/// A closed interval of integers. An end at or beyond ±kInfinity is no bound at all.
struct Bounds {
  static constexpr Wide kInfinity = Wide{1} << 100;

  Wide min = -kInfinity;
  Wide max = kInfinity;

  static Bounds exactly(Wide value) { return {value, value}; }
  /// Every value of an integer type, or of bool.
  static Bounds of(DataType type);

  bool within(const Bounds& other) const { return other.min <= min && max <= other.max; }
  bool fits(DataType type) const { return within(of(type)); }
  bool is_single() const { return min == max; }
  Wide magnitude() const { return std::max(-min, max); }
};

Bounds operator+(const Bounds& a, const Bounds& b);
Bounds operator-(const Bounds& a);
Bounds operator*(const Bounds& a, const Bounds& b);
Bounds floor_div(const Bounds& a, const Bounds& b);
Bounds floor_mod(const Bounds& a, const Bounds& b);
Bounds minimum(const Bounds& a, const Bounds& b);
Bounds maximum(const Bounds& a, const Bounds& b);
Bounds intersection(const Bounds& a, const Bounds& b);
Bounds hull(const Bounds& a, const Bounds& b);

}  // namespace treadle
