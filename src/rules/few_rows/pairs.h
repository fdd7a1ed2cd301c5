// Decodes weights two at a time, in the halves of a word, with none of the GPU's slow conversions.
//
//   (f16(w >> 4 & 15) - 8) * s      =>      (f16x2(w >> 4 & 0xF000F | 0x64006400) - 1032) * s
//   (f16(w >> 20 & 15) - 8) * s
//
// Every rewrite is exact, and whatever is not recognised is computed lane by lane as it was written.

#pragma once

#include "arith/analyzer.h"

namespace treadle {

/// For float16 or bfloat16. It recurses over expressions as trees, so they must be short.
class Pairing {
 public:
  Pairing(DataType type, Analyzer& analyzer);

  /// Whether the type is known to hold every value of `value`.
  bool holds(const Expr& value) const;
  /// The vector of `a` and `b`, each rounded to the type. They are one expression at two points.
  Expr operator()(const Expr& a, const Expr& b) const;

 private:
  struct Field;
  struct Whole;
  enum class Bias : uint8_t { positive, negative };

  static Field field_of(const Expr& value);
  static int place_in_half(const Field& a, const Field& b);
  static Expr side_by_side(const Field& a, const Field& b, int position);

  std::optional<Whole> whole(const Expr& a, const Expr& b, Bias bias = Bias::positive) const;
  std::optional<Whole> whole_field(const Field& a, const Field& b, Bias bias = Bias::positive) const;
  std::optional<Whole> whole_sum(const Binary& a, const Binary& b) const;
  std::optional<Whole> whole_in_bounds(const Expr& a, const Expr& b) const;
  Expr from_float8(const Expr& a, const Expr& b) const;

  Expr from_word(const Expr& word) const;
  Expr plus(const Expr& pair, Wide number) const;
  bool holds(double number) const { return round_to(type_, number) == number; }
  bool holds(const Bounds& range) const { return range.magnitude() <= Wide{2} << fraction_bits_; }

  DataType type_;
  int fraction_bits_;
  Analyzer& analyzer_;
};

}  // namespace treadle
