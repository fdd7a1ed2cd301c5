#include "simulate/arithmetic.h"

#include <cmath>
#include <functional>
#include <limits>

#include "ir/intrinsic.h"

namespace treadle::simulate {
namespace {

// Each type of the IR is a format: a C++ type to compute in, and the ways from bits to it and back.

template <class T>
struct IntegerFormat {
  using Number = T;
  static T read(uint64_t bits) { return static_cast<T>(bits); }
  static uint64_t write(T value) { return static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - 8 * sizeof(T))); }
};

template <class T, class Bits>
struct FloatFormat {
  using Number = T;
  static T read(uint64_t bits) { return std::bit_cast<T>(static_cast<Bits>(bits)); }
  static uint64_t write(T value) { return std::bit_cast<Bits>(value); }
};

/// A double has so many more digits that rounding its result gives the correctly rounded one.
struct Float16 {
  using Number = double;
  static double read(uint64_t bits) { return std::bit_cast<_Float16>(static_cast<uint16_t>(bits)); }
  static uint64_t write(double value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }
};

struct BFloat16 {
  using Number = double;
  static double read(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits << 16)); }
  static uint64_t write(double value) { return float_to_bits(kBFloat16, value); }
};

/// Lowering leaves one cast of this type, to float16.
struct Float8E4M3 {
  using Number = double;
  static double read(uint64_t bits) { return float_from_bits(kFloat8E4M3, bits); }
};

using Bool = IntegerFormat<bool>;
using Float32 = FloatFormat<float, uint32_t>;
using Float64 = FloatFormat<double, uint64_t>;

LaneFunction with_integer_format(DataType type, const auto& choose) {
  const auto with_sign = [&]<class Signed>(Signed) -> LaneFunction {
    return type.is_signed() ? choose(IntegerFormat<Signed>()) : choose(IntegerFormat<std::make_unsigned_t<Signed>>());
  };
  switch (type.bits) {
    case 8: return with_sign(int8_t{});
    case 16: return with_sign(int16_t{});
    case 32: return with_sign(int32_t{});
    default: return with_sign(int64_t{});
  }
}

LaneFunction with_wide_float_format(DataType type, const auto& choose) {
  ensure(type.bits >= 32, "math on narrow floats has been widened");
  return type.bits == 32 ? choose(Float32()) : choose(Float64());
}

LaneFunction with_float_format(DataType type, const auto& choose) {
  if (type == kFloat16) return choose(Float16());
  return type == kBFloat16 ? choose(BFloat16()) : with_wide_float_format(type, choose);
}

LaneFunction with_format(DataType type, const auto& choose) {
  if (type.is_bool()) return choose(Bool());
  return type.is_float() ? with_float_format(type, choose) : with_integer_format(type, choose);
}

/// The lane function for a stateless `operation` on one, two or three numbers.
template <class In, class Out = In, class Operation>
LaneFunction lanewise(Operation /*operation*/) {
  return [](Values& result, const Values& a, const Values& b, const Values& c, Lanes active) {
    const auto compute = [&](int lane) {
      using Number = In::Number;
      if constexpr (std::is_invocable_v<Operation, Number>) {
        return Operation()(In::read(a[lane]));
      } else if constexpr (std::is_invocable_v<Operation, Number, Number>) {
        return Operation()(In::read(a[lane]), In::read(b[lane]));
      } else {
        return Operation()(In::read(a[lane]), In::read(b[lane]), In::read(c[lane]));
      }
    };
    const auto set = [&](int lane) { result[lane] = Out::write(static_cast<Out::Number>(compute(lane))); };
    if (active != kAllLanes) return for_each_lane(active, set);
    for (int lane = 0; lane < kWarpSize; ++lane) set(lane);
  };
}

template <class Format>
LaneFunction comparison(BinaryOp op) {
  switch (op) {
    case BinaryOp::eq: return lanewise<Format, Bool>(std::equal_to());
    case BinaryOp::ne: return lanewise<Format, Bool>(std::not_equal_to());
    case BinaryOp::lt: return lanewise<Format, Bool>(std::less());
    case BinaryOp::le: return lanewise<Format, Bool>(std::less_equal());
    case BinaryOp::gt: return lanewise<Format, Bool>(std::greater());
    default: return lanewise<Format, Bool>(std::greater_equal());
  }
}

template <class Format>
LaneFunction float_operation(BinaryOp op) {
  using T = Format::Number;
  switch (op) {
    case BinaryOp::add: return lanewise<Format>(std::plus());
    case BinaryOp::sub: return lanewise<Format>(std::minus());
    case BinaryOp::mul: return lanewise<Format>(std::multiplies());
    case BinaryOp::div: return lanewise<Format>(std::divides());
    // As on the GPU, -0 is less than +0.
    case BinaryOp::min:
      return lanewise<Format>([](T a, T b) { return a < b || std::isnan(a) || (a == b && std::signbit(a)) ? a : b; });
    case BinaryOp::max:
      return lanewise<Format>([](T a, T b) { return a > b || std::isnan(a) || (a == b && std::signbit(b)) ? a : b; });
    default: broken("floats have no other operators");
  }
}

/// On the two 16-bit floats in a word.
template <class Format>
LaneFunction pair_operation(BinaryOp op) {
  const auto on_halves = []<class Operation>(Operation) {
    return lanewise<IntegerFormat<uint32_t>>([](uint32_t a, uint32_t b) {
      const auto half = [&](int shift) {
        return Format::write(Operation()(Format::read(a >> shift), Format::read(b >> shift))) << shift;
      };
      return static_cast<uint32_t>(half(0) | half(16));
    });
  };
  ensure(op <= BinaryOp::mul, "pairs are only added, subtracted and multiplied");
  return op == BinaryOp::add   ? on_halves(std::plus())
         : op == BinaryOp::sub ? on_halves(std::minus())
                               : on_halves(std::multiplies());
}

template <class Format>
LaneFunction integer_operation(BinaryOp op) {
  using T = Format::Number;
  using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr int kCountMask = (8 * sizeof(T)) - 1;
  static constexpr auto kIsMinusOne = [](T b) { return std::is_signed_v<T> && b == static_cast<T>(-1); };
  switch (op) {
    case BinaryOp::add: return lanewise<Format>(std::plus<Wrapping>());
    case BinaryOp::sub: return lanewise<Format>(std::minus<Wrapping>());
    case BinaryOp::mul: return lanewise<Format>(std::multiplies<Wrapping>());
    case BinaryOp::div:
      return lanewise<Format>([](T a, T b) -> T {
        if (kIsMinusOne(b)) return static_cast<T>(0 - static_cast<Wrapping>(a));
        return b == 0 ? 0 : a / b;
      });
    case BinaryOp::mod: return lanewise<Format>([](T a, T b) -> T { return b == 0 || kIsMinusOne(b) ? 0 : a % b; });
    case BinaryOp::min: return lanewise<Format>([](T a, T b) { return std::min(a, b); });
    case BinaryOp::max: return lanewise<Format>([](T a, T b) { return std::max(a, b); });
    case BinaryOp::bit_and: return lanewise<Format>(std::bit_and());
    case BinaryOp::bit_or: return lanewise<Format>(std::bit_or());
    case BinaryOp::bit_xor: return lanewise<Format>(std::bit_xor());
    case BinaryOp::shift_left: return lanewise<Format>([](Wrapping a, T b) { return a << (b & kCountMask); });
    case BinaryOp::shift_right: return lanewise<Format>([](T a, T b) { return a >> (b & kCountMask); });
    default: broken("lowering leaves no other operator on integers");
  }
}

template <class Format>
LaneFunction integer_function(Intrinsic intrinsic) {
  using T = Format::Number;
  using Bits = std::make_unsigned_t<T>;
  switch (intrinsic) {
    case Intrinsic::abs:
      return lanewise<Format>(
          [](T a) { return std::cmp_less(a, 0) ? 0 - static_cast<Bits>(a) : static_cast<Bits>(a); });
    case Intrinsic::popcount: return lanewise<Format>([](Bits a) { return std::popcount(a); });
    case Intrinsic::clz: return lanewise<Format>([](Bits a) { return std::countl_zero(a); });
    case Intrinsic::bitwise_not: return lanewise<Format>([](Bits a) { return ~a; });
    default: broken("integers have no other functions");
  }
}

/// With more digits than `T`, so that a result is as near as it can be. The GPU's may be off by its stated bound.
template <class T>
using Wider = std::conditional_t<std::is_same_v<T, float>, double, long double>;

template <class T>
T sigmoid(T a) {
  const T power = std::exp(-std::fabs(a));
  return (a < 0 ? power : 1) / (1 + power);
}

template <class Format>
LaneFunction float_function(Intrinsic intrinsic) {
  using T = Format::Number;
  using W = Wider<T>;
  switch (intrinsic) {
    case Intrinsic::exp: return lanewise<Format>([](W a) { return std::exp(a); });
    case Intrinsic::exp2: return lanewise<Format>([](W a) { return std::exp2(a); });
    case Intrinsic::exp10: return lanewise<Format>([](W a) { return std::pow(W{10}, a); });
    case Intrinsic::expm1: return lanewise<Format>([](W a) { return std::expm1(a); });
    case Intrinsic::log: return lanewise<Format>([](W a) { return std::log(a); });
    case Intrinsic::log2: return lanewise<Format>([](W a) { return std::log2(a); });
    case Intrinsic::log10: return lanewise<Format>([](W a) { return std::log10(a); });
    case Intrinsic::log1p: return lanewise<Format>([](W a) { return std::log1p(a); });
    case Intrinsic::sqrt: return lanewise<Format>([](T a) { return std::sqrt(a); });
    case Intrinsic::rsqrt: return lanewise<Format>([](W a) { return 1 / std::sqrt(a); });
    case Intrinsic::erf: return lanewise<Format>([](W a) { return std::erf(a); });
    case Intrinsic::sigmoid: return lanewise<Format>([](W a) { return sigmoid(a); });
    case Intrinsic::sin: return lanewise<Format>([](W a) { return std::sin(a); });
    case Intrinsic::cos: return lanewise<Format>([](W a) { return std::cos(a); });
    case Intrinsic::tan: return lanewise<Format>([](W a) { return std::tan(a); });
    case Intrinsic::asin: return lanewise<Format>([](W a) { return std::asin(a); });
    case Intrinsic::acos: return lanewise<Format>([](W a) { return std::acos(a); });
    case Intrinsic::atan: return lanewise<Format>([](W a) { return std::atan(a); });
    case Intrinsic::sinh: return lanewise<Format>([](W a) { return std::sinh(a); });
    case Intrinsic::cosh: return lanewise<Format>([](W a) { return std::cosh(a); });
    case Intrinsic::tanh: return lanewise<Format>([](W a) { return std::tanh(a); });
    case Intrinsic::asinh: return lanewise<Format>([](W a) { return std::asinh(a); });
    case Intrinsic::acosh: return lanewise<Format>([](W a) { return std::acosh(a); });
    case Intrinsic::atanh: return lanewise<Format>([](W a) { return std::atanh(a); });
    case Intrinsic::floor: return lanewise<Format>([](T a) { return std::floor(a); });
    case Intrinsic::ceil: return lanewise<Format>([](T a) { return std::ceil(a); });
    case Intrinsic::trunc: return lanewise<Format>([](T a) { return std::trunc(a); });
    case Intrinsic::round: return lanewise<Format>([](T a) { return std::rint(a); });
    case Intrinsic::abs: return lanewise<Format>([](T a) { return std::fabs(a); });
    case Intrinsic::pow: return lanewise<Format>([](W a, W b) { return std::pow(a, b); });
    case Intrinsic::fmod: return lanewise<Format>([](T a, T b) { return std::fmod(a, b); });
    case Intrinsic::atan2: return lanewise<Format>([](W a, W b) { return std::atan2(a, b); });
    case Intrinsic::hypot: return lanewise<Format>([](W a, W b) { return std::hypot(a, b); });
    case Intrinsic::copysign: return lanewise<Format>([](T a, T b) { return std::copysign(a, b); });
    case Intrinsic::nextafter: return lanewise<Format>([](T a, T b) { return std::nextafter(a, b); });
    case Intrinsic::fma: return lanewise<Format>([](T a, T b, T c) { return std::fma(a, b, c); });
    case Intrinsic::isnan: return lanewise<Format, Bool>([](T a) { return std::isnan(a); });
    case Intrinsic::isinf: return lanewise<Format, Bool>([](T a) { return std::isinf(a); });
    case Intrinsic::isfinite: return lanewise<Format, Bool>([](T a) { return std::isfinite(a); });
    default: broken("floats have no other functions");
  }
}

/// A float that does not fit an integer saturates, and NaN becomes zero.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class To, class From>
LaneFunction conversion() {
  using Result = To::Number;
  return lanewise<From, To>([](From::Number value) { return convert<Result>(value); });
}

}  // namespace

LaneFunction binary_function(BinaryOp op, DataType type) {
  if (type.is_vector()) return type.element() == kFloat16 ? pair_operation<Float16>(op) : pair_operation<BFloat16>(op);
  if (type.is_bool()) type = uint_type(8);
  if (is_comparison(op)) return with_format(type, [op]<class Format>(Format) { return comparison<Format>(op); });
  if (type.is_float())
    return with_float_format(type, [op]<class Format>(Format) { return float_operation<Format>(op); });
  return with_integer_format(type, [op]<class Format>(Format) { return integer_operation<Format>(op); });
}

LaneFunction intrinsic_function(Intrinsic intrinsic, DataType type) {
  if (type.is_float()) {
    return with_wide_float_format(type, [=]<class Format>(Format) { return float_function<Format>(intrinsic); });
  }
  return with_integer_format(type, [=]<class Format>(Format) { return integer_function<Format>(intrinsic); });
}

LaneFunction cast_function(DataType to, DataType type) {
  if (type == kFloat8E4M3) return conversion<Float16, Float8E4M3>();
  return with_format(
      to, [type]<class To>(To) { return with_format(type, []<class From>(From) { return conversion<To, From>(); }); });
}

}  // namespace treadle::simulate
