#include "rules/few_rows/pairs.h"

#include <bit>
#include <cmath>

#include "ir/bits.h"

namespace treadle {
namespace {

constexpr int kHalfBits = 16;

constexpr int64_t ones(int count) { return (int64_t{1} << count) - 1; }
constexpr int64_t in_both_halves(int64_t bits) { return bits << kHalfBits | bits; }

bool is_float8(DataType type) { return type.is_float() && type.bits == 8; }

/// The operand of a cast that makes a float wider, or nothing.
Expr before_widening(const Expr& value) {
  const auto* node = value.as<Cast>();
  const bool widens = node && node->type.is_float() && node->value.type().is_float();
  return widens && node->value.type().bits < node->type.bits ? node->value : Expr();
}

/// The value of a constant that is a small integer.
std::optional<int64_t> small_integer(const Expr& value) {
  const auto* real = value.as<FloatImm>();
  const double number = real ? real->value : static_cast<double>(as_int(value).value_or(INT64_MAX));
  if (std::abs(number) > INT16_MAX || number != std::trunc(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

/// The integer in `width` bits of `word`, from bit `shift` up.
struct Pairing::Field {
  Expr word;
  int shift;
  int width;
  bool is_signed;
};

/// Two integers in `range`, all of which the type holds. Each lane of `pair` is `bias` too large.
struct Pairing::Whole {
  Expr pair;
  Wide bias;
  Bounds range;
};

Pairing::Pairing(DataType type, Analyzer& analyzer)
    : type_(type), fraction_bits_(type == kFloat16 ? 10 : 7), analyzer_(analyzer) {}

Expr Pairing::from_word(const Expr& word) const { return reinterpret(type_.with_lanes(2), word); }

Expr Pairing::plus(const Expr& pair, Wide number) const {
  return number == 0 ? pair : pair + static_cast<int64_t>(number);
}

Pairing::Field Pairing::field_of(const Expr& value) {
  const DataType type = value.type();
  const auto* conversion = value.as<Cast>();
  const auto* same_bits = value.as<Reinterpret>();
  const Expr source = conversion ? conversion->value : same_bits ? same_bits->value : Expr();
  if (source && source.type().is_integer()) {
    const Field inner = field_of(source);
    if (type.bits <= inner.width) return {inner.word, inner.shift, type.bits, type.is_signed()};
    if (type.is_signed() || !inner.is_signed) return inner;
  }
  const auto* node = value.as<Binary>();
  const int64_t operand = node ? as_int(node->b).value_or(-1) : -1;
  if (operand >= 0 && (node->op == BinaryOp::shift_right || node->op == BinaryOp::bit_and)) {
    const Field inner = field_of(node->a);
    if (node->op == BinaryOp::shift_right && operand < inner.width) {
      const int count = static_cast<int>(operand);
      return {inner.word, inner.shift + count, inner.width - count, inner.is_signed};
    }
    const auto mask = static_cast<uint64_t>(operand);
    const int width = std::countr_one(mask);
    if (node->op == BinaryOp::bit_and && width > 0 && mask >> width == 0 && width <= inner.width) {
      return {inner.word, inner.shift, width, false};
    }
  }
  return {value, 0, type.bits, type.is_signed()};
}

/// Where both fields lie once their halves are joined. That comes first, so that all the fields in them share it.
int Pairing::place_in_half(const Field& a, const Field& b) {
  const int span = kHalfBits / a.width * a.width;
  return a.shift % span == b.shift % span && a.shift % a.width == 0 ? a.shift % span : 0;
}

/// A word with a field in each half, from bit `position` up. Its other bits are anything.
Expr Pairing::side_by_side(const Field& a, const Field& b, int position) {
  const int within = place_in_half(a, b);
  const auto half = [&](const Field& field) { return cast(kUInt32, field.word >> (field.shift - within)); };
  const bool is_joined = identical(a.word, b.word) && b.shift == a.shift + kHalfBits;
  const Expr halves = is_joined ? half(a) : (half(a) & ones(kHalfBits)) | (half(b) << kHalfBits);
  return within >= position ? halves >> (within - position) : halves << (position - within);
}

/// A field in the fraction of a power of two is added to that, if the field's lowest bit is worth 1 there.
std::optional<Pairing::Whole> Pairing::whole_field(const Field& a, const Field& b, Bias bias) const {
  if (a.width != b.width || a.is_signed != b.is_signed || a.width > fraction_bits_ + 1) return std::nullopt;
  // Fields that fit in the fraction together need only one shift.
  const int position = place_in_half(a, b) % std::max(fraction_bits_ / a.width * a.width, 1);
  const int64_t unit = int64_t{1} << (fraction_bits_ - position);
  const int64_t top = int64_t{1} << (a.width - 1);
  const Bounds range = a.is_signed ? Bounds{-top, top - 1} : Bounds{0, ones(a.width)};
  const auto added_to = [&](int64_t start, int64_t mask, int64_t flipped) {
    const int64_t bits = static_cast<int64_t>(float_to_bits(type_, static_cast<double>(start))) ^ flipped << position;
    const Expr fields = side_by_side(a, b, position) & in_both_halves(mask << position);
    return from_word(binary(BinaryOp::bit_xor, fields, in_both_halves(bits)));
  };
  if (a.width <= fraction_bits_) {
    const int64_t sign = a.is_signed ? top : 0;
    const int64_t all = ones(a.width);
    return bias == Bias::positive ? Whole{added_to(unit, all, sign), unit + sign, range}
                                  : Whole{added_to(-unit, all, sign ^ all), sign - unit - all, range};
  }
  // The top bit lands in the exponent, where it turns `unit` into twice that or, flipped, the other way round.
  const bool is_even = (float_to_bits(type_, static_cast<double>(unit)) & top) == 0;
  if (!is_even) return std::nullopt;
  const Expr as_signed = added_to(unit, top - 1, 0) - added_to(unit, top, a.is_signed ? 0 : top);
  return Whole{as_signed, a.is_signed ? 0 : -top, range};
}

std::optional<Pairing::Whole> Pairing::whole_sum(const Binary& a, const Binary& b) const {
  std::optional<Whole> left = whole(a.a, b.a);
  if (!left) return std::nullopt;
  if (const std::optional<int64_t> number = small_integer(a.b); number && identical(a.b, b.b)) {
    const Wide added = a.op == BinaryOp::add ? *number : -*number;
    if (!holds(static_cast<double>(left->bias - added))) return std::nullopt;
    return Whole{left->pair, left->bias - added, left->range + Bounds::exactly(added)};
  }
  const std::optional<Whole> right = a.op == BinaryOp::sub ? whole(a.b, b.b) : std::nullopt;
  if (!right) return std::nullopt;
  const Bounds range = left->range + -right->range;
  // A zero point serves many weights, so it is the one that takes the other's bias, if the type holds it then.
  for (const Whole& biased : {*left, whole(a.a, b.a, Bias::negative).value_or(*left)}) {
    const Wide gap = biased.bias - right->bias;
    if (holds(right->range + Bounds::exactly(biased.bias)) && holds(static_cast<double>(gap))) {
      return Whole{biased.pair - plus(right->pair, gap), 0, range};
    }
  }
  return Whole{plus(left->pair, -left->bias) - plus(right->pair, -right->bias), 0, range};
}

std::optional<Pairing::Whole> Pairing::whole_in_bounds(const Expr& a, const Expr& b) const {
  const Bounds range = hull(analyzer_.bounds(a), analyzer_.bounds(b));
  if (!holds(range)) return std::nullopt;
  const int magnitude_bits = std::bit_width(static_cast<uint32_t>(std::max(range.max, -range.min - 1)));
  const bool is_signed = range.min < 0;
  const int width = std::max(magnitude_bits + (is_signed ? 1 : 0), 1);
  return whole_field({a, 0, width, is_signed}, {b, 0, width, is_signed});
}

std::optional<Pairing::Whole> Pairing::whole(const Expr& a, const Expr& b, Bias bias) const {
  const DataType type = a.type();
  if (type != b.type() || !(type.is_integer() || type == type_ || type == kFloat32)) return std::nullopt;
  std::optional<Whole> found = type.is_integer() ? whole_field(field_of(a), field_of(b), bias) : std::nullopt;
  if (found) return found;
  if (a.as<Cast>() && b.as<Cast>()) found = whole(a.as<Cast>()->value, b.as<Cast>()->value, bias);
  const auto* first = a.as<Binary>();
  const auto* second = b.as<Binary>();
  if (first && second && first->op == second->op && first->op <= BinaryOp::sub) {
    if (bias == Bias::negative) return std::nullopt;
    found = whole_sum(*first, *second);
  }
  if (found && holds(found->range) && (type.is_float() || found->range.fits(type))) return found;
  return type.is_integer() ? whole_in_bounds(a, b) : std::nullopt;
}

/// In the type's fields, a float8 is too small by a power of two. Only infinity and NaN need more exponent bits.
Expr Pairing::from_float8(const Expr& a, const Expr& b) const {
  constexpr int64_t kSign = 0x8000;
  const bool is_e4m3 = a.type() == kFloat8E4M3;
  const int shift = fraction_bits_ - (is_e4m3 ? 3 : 2);
  const Field first = field_of(as(uint_type(8), a));
  const Field second = field_of(as(uint_type(8), b));
  const Expr on_top = side_by_side(first, second, 8);
  if (shift == 8) return from_word(on_top & in_both_halves(0xFF00));

  const Expr magnitude = side_by_side(first, second, shift) & in_both_halves(0x7F << shift);
  const Expr carry = (magnitude + in_both_halves((is_e4m3 ? 1 : 4) << shift)) & in_both_halves(0x80 << shift);
  const Expr bits = (on_top & in_both_halves(kSign)) | (magnitude + carry * ones(8 - shift));
  const int bias_gap = (type_ == kFloat16 ? 15 : 127) - (is_e4m3 ? 7 : 15);
  return from_word(bits) * float_constant(type_, std::ldexp(1.0, bias_gap));
}

bool Pairing::holds(const Expr& value) const {
  if (value.type() == type_ || is_float8(value.type())) return true;
  if (const auto* number = value.as<FloatImm>()) return holds(number->value);
  if (const Expr narrow = before_widening(value)) return holds(narrow);
  return whole(value, value).has_value();
}

Expr Pairing::operator()(const Expr& a, const Expr& b) const {
  const auto lane_by_lane = [&] { return concatenate({cast(type_, a), cast(type_, b)}); };
  const DataType type = a.type();
  if (type != b.type()) return lane_by_lane();
  if (const std::optional<Whole> found = whole(a, b)) return plus(found->pair, -found->bias);
  if (is_float8(type)) return from_float8(a, b);
  if (a.as<Cast>() && b.as<Cast>() && (type == type_ || (before_widening(a) && before_widening(b)))) {
    return (*this)(a.as<Cast>()->value, b.as<Cast>()->value);
  }
  // A float32 has so many more digits that rounding its result again is the same as rounding once.
  const auto* first = a.as<Binary>();
  const auto* second = b.as<Binary>();
  if (first && second && first->op == second->op && first->op <= BinaryOp::mul && (type == type_ || type == kFloat32) &&
      holds(first->a) && holds(first->b) && holds(second->a) && holds(second->b)) {
    return binary(first->op, (*this)(first->a, second->a), (*this)(first->b, second->b));
  }
  return lane_by_lane();
}

}  // namespace treadle
