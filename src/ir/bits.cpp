#include "ir/bits.h"

#include <bit>
#include <cmath>
#include <limits>

#include "ir/intrinsic.h"

namespace treadle {

namespace {

/// Drops the low `count` bits, rounding to nearest with ties to even.
Expr round_off(const Expr& bits, int count) {
  return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count;
}

Expr bfloat16_bits(const Expr& value) {
  constexpr int kQuietBit = 0x40;
  const Expr bits = as(kUInt32, value);
  return select(call(Intrinsic::isnan, {value}), (bits >> 16) | kQuietBit, round_off(bits, 16));
}

/// For float16 and the float8 types.
Expr narrowed_bits(DataType type, const Expr& value) {
  const auto code = [](DataType format, double number) { return static_cast<int64_t>(float_to_bits(format, number)); };
  const int fraction_bits = std::countr_zero<uint64_t>(code(type, 2) - code(type, 1));
  const int dropped = 23 - fraction_bits;
  const double least = float_from_bits(type, 1);
  const int64_t bias_change = code(kFloat32, 1) - (code(type, 1) << dropped);
  const int64_t overflow = code(type, std::numeric_limits<double>::infinity());
  const int64_t nan = code(type, std::numeric_limits<double>::quiet_NaN());

  const Expr magnitude = call(Intrinsic::abs, {value});
  // The last place of this number is the type's least, so adding it rounds as we need.
  const Expr carrier = float_constant(kFloat32, std::ldexp(least, 23));
  const Expr subnormal = as(kUInt32, magnitude + carrier) - as(kUInt32, carrier);
  const Expr normal = minimum(round_off(as(kUInt32, magnitude) - bias_change, dropped), overflow);
  Expr bits = select(lt(magnitude, float_constant(kFloat32, std::ldexp(least, fraction_bits))), subnormal, normal);
  if (nan != overflow) bits = select(call(Intrinsic::isnan, {value}), constant(bits.type(), nan), bits);
  return bits | ((as(kUInt32, value) >> (32 - type.bits)) & (1 << (type.bits - 1)));
}

}  // namespace

Expr narrowed_by_bits(DataType type, const Expr& value) {
  return as(type, to(uint_type(type.bits), type == kBFloat16 ? bfloat16_bits(value) : narrowed_bits(type, value)));
}

// No step makes a subnormal float32, which a GPU may flush.
Expr widened_by_bits(const Expr& value) {
  const Expr bits = to(kUInt32, as(uint_type(16), value));
  if (value.type().element() == kBFloat16) return as(kFloat32, bits << 16);
  constexpr int kBiasChange = (127 - 15) << 23;
  const Expr magnitude = bits & 0x7fff;
  const Expr subnormal = as(kUInt32, to(kFloat32, to(kInt32, magnitude)) * float_constant(kFloat32, 0x1p-24));
  const Expr other = select(lt(magnitude, 0x7c00), (magnitude << 13) + kBiasChange, (magnitude << 13) | 0x7f800000);
  return as(kFloat32, select(lt(magnitude, 0x400), subnormal, other) | ((bits & 0x8000) << 16));
}

}  // namespace treadle
