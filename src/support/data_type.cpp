#include "support/data_type.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace treadle {
namespace {

struct NamedType {
  std::string_view name;
  DataType type;
};

constexpr NamedType kScalarTypes[] = {
    {"bool", kBool},
    {"int8", int_type(8)},
    {"int16", int_type(16)},
    {"int32", kInt32},
    {"int64", kInt64},
    {"uint8", uint_type(8)},
    {"uint16", uint_type(16)},
    {"uint32", kUInt32},
    {"uint64", kUInt64},
    {"float16", kFloat16},
    {"bfloat16", kBFloat16},
    {"float32", kFloat32},
    {"float64", kFloat64},
    {"handle", kHandle},
    {"void", kVoid},
    {"int", kInt32},
    {"uint", kUInt32},
    {"float", kFloat32},
    {"uint1", kBool},
    {"float8_e4m3fn", kFloat8E4M3},
    {"float8_e5m2", kFloat8E5M2},
    {"float8_e4m3", kFloat8E4M3},
    {"e4m3_float8", kFloat8E4M3},
    {"e5m2_float8", kFloat8E5M2},
};

struct FloatFormat {
  int fraction_bits;
  int bias;
  bool has_infinity = true;  ///< if not, the top exponent holds numbers too, all but its last, which is NaN

  int min_exponent() const { return 1 - bias; }
  uint64_t top_exponent() const { return static_cast<uint64_t>(2 * bias + 1) << fraction_bits; }
  /// The bits that follow those of the largest finite number.
  uint64_t overflow() const { return has_infinity ? top_exponent() : top_exponent() + (1 << fraction_bits) - 1; }
};

FloatFormat format_of(DataType type) {
  if (type.kind == TypeKind::bfloat) return {7, 127};
  if (type.bits == 8) return type.kind == TypeKind::finite_float ? FloatFormat{3, 7, false} : FloatFormat{2, 15};
  if (type.bits == 16) return {10, 15};
  return type.bits == 32 ? FloatFormat{23, 127} : FloatFormat{52, 1023};
}

}  // namespace

DataType DataType::parse(std::string_view name) {
  const std::string_view scalar = name.substr(0, name.find('x'));
  const auto* const known = std::ranges::find(kScalarTypes, scalar, &NamedType::name);
  if (known != std::end(kScalarTypes)) {
    if (scalar == name) return known->type;
    int64_t lanes = 0;
    const char* const end = name.data() + name.size();
    const auto [stop, failure] = std::from_chars(name.data() + scalar.size() + 1, end, lanes);
    if (failure == std::errc() && stop == end && known->type.is_number()) return known->type.with_lanes(lanes);
  }
  throw ProgramError("unknown data type `{}`", name)
      .help(
          "use bool, int8 to int64, uint8 to uint64, float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64, "
          "or a vector like int8x4");
}

DataType DataType::with_lanes(int64_t count) const {
  if (count < 1 || count > kMaxLanes) throw ProgramError("a vector has 1 to {} lanes, not {}", kMaxLanes, count);
  return {kind, bits, static_cast<uint16_t>(count)};
}

std::string to_string(DataType type) {
  const auto* const known = std::ranges::find(kScalarTypes, type.element(), &NamedType::type);
  const std::string_view scalar = known == std::end(kScalarTypes) ? "unknown" : known->name;
  return type.is_scalar() ? std::string(scalar) : fmt::format("{}x{}", scalar, type.lanes);
}

int64_t wrap_to(DataType type, int64_t value) {
  if (type.is_bool()) return value != 0 ? 1 : 0;
  const int unused = 64 - type.bits;
  const uint64_t high = static_cast<uint64_t>(value) << unused;
  return type.is_signed() ? static_cast<int64_t>(high) >> unused : static_cast<int64_t>(high >> unused);
}

double largest_finite(DataType type) { return float_from_bits(type, format_of(type).overflow() - 1); }

double round_to(DataType type, double value) {
  if (type.bits == 64 || value == 0 || std::isnan(value)) return value;
  const FloatFormat format = format_of(type);
  using Limits = std::numeric_limits<double>;
  const double overflow = std::copysign(format.has_infinity ? Limits::infinity() : Limits::quiet_NaN(), value);
  if (std::isinf(value)) return overflow;
  const int last_place = std::max(std::ilogb(value), format.min_exponent()) - format.fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::abs(rounded) > largest_finite(type) ? overflow : rounded;
}

uint64_t float_to_bits(DataType type, double value) {
  if (type.bits == 64) return std::bit_cast<uint64_t>(value);
  const FloatFormat format = format_of(type);
  const uint64_t sign = static_cast<uint64_t>(std::signbit(value)) << (type.bits - 1);
  const double size = std::abs(round_to(type, value));
  if (std::isnan(size)) return sign | format.overflow() | uint64_t{1} << (format.fraction_bits - 1);
  if (std::isinf(size)) return sign | format.overflow();
  if (size == 0) return sign;
  // A normal number's leading one carries into the exponent field, which is why that starts from zero.
  const int exponent = std::max(std::ilogb(size), format.min_exponent());
  const auto significand = static_cast<uint64_t>(std::ldexp(size, format.fraction_bits - exponent));
  return sign | ((static_cast<uint64_t>(exponent - format.min_exponent()) << format.fraction_bits) + significand);
}

double float_from_bits(DataType type, uint64_t bits) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  const FloatFormat format = format_of(type);
  const uint64_t one = uint64_t{1} << format.fraction_bits;
  const uint64_t magnitude = bits & (format.top_exponent() | (one - 1));
  const uint64_t fraction = bits & (one - 1);
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  double size = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  if (magnitude < format.overflow()) {
    size = std::ldexp(static_cast<double>(field == 0 ? fraction : one | fraction),
                      std::max(field, 1) - format.bias - format.fraction_bits);
  }
  return std::copysign(size, (bits >> (type.bits - 1) & 1) != 0 ? -1.0 : 1.0);
}

}  // namespace treadle
