#include "ir/bits.h"

#include <bit>
#include <cmath>
#include <limits>

#include "ir/intrinsic.h"

namespace treadle {

Expr round_off(const Expr& bits, int count) {
  return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count;
}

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
  if (nan != overflow) bits = select(ne(value, value), constant(bits.type(), nan), bits);
  return bits | ((as(kUInt32, value) >> (32 - type.bits)) & (1 << (type.bits - 1)));
}

}  // namespace treadle
