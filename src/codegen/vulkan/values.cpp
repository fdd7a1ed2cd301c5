#include "codegen/vulkan/values.h"

#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle::vulkan {
namespace {

using c::call_to;
using c::Code;
using c::infix;

constexpr std::string_view kKeywords =
    "active atomic_uint attribute buffer cast centroid coherent common demote devicecoherent discard external filter "
    "fixed flat half highp in inout input interface invariant layout lowp mediump noinline nonprivate noperspective "
    "nonuniformEXT out output packed partition patch precise precision queuefamilycoherent readonly resource sample "
    "sampler samplerShadow shadercallcoherent shared smooth subgroupcoherent subroutine superp terminateInvocation "
    "uint uniform varying workgroupcoherent writeonly VULKAN";

/// Each starts many names of types.
constexpr std::string_view kTypePrefixes[] = {
    "vec",       "bvec",     "dvec",     "fvec",     "hvec",    "ivec",     "uvec",     "mat",          "dmat",
    "f16",       "f32",      "f64",      "i8",       "i16",     "i32",      "i64",      "u8",           "u16",
    "u32",       "u64",      "int8_",    "int16_",   "int32_",  "int64_",   "uint8_",   "uint16_",      "uint32_",
    "uint64_",   "float16_", "float32_", "float64_", "image",   "iimage",   "uimage",   "sampler",      "isampler",
    "usampler",  "texture",  "itexture", "utexture", "subpass", "isubpass", "usubpass", "acceleration", "rayQuery",
    "hitObject", "fcoopmat", "icoopmat", "ucoopmat"};

constexpr std::string_view kFunctions =
    "min max abs floor ceil trunc roundEven sqrt fma isnan isinf bitCount findMSB floatBitsToInt "
    "floatBitsToUint intBitsToFloat uintBitsToFloat doubleBitsToInt64 doubleBitsToUint64 int64BitsToDouble "
    "uint64BitsToDouble packFloat2x16 unpackFloat2x16 unpackUint2x32 unpackDouble2x32 barrier "
    "memoryBarrier groupMemoryBarrier atomicAdd atomicCompSwap from_half to_half to_halves opaque_zero shortfall "
    "divide square_root truncated_remainder";

/// The float32 of which `word` holds the float16, or nothing.
Expr rounded_to_half(const Expr& word) {
  const auto* widened = word.as<Cast>();
  const auto* bits = widened && widened->value.type() == uint_type(16) ? widened->value.as<Reinterpret>() : nullptr;
  const auto* rounded = bits && bits->value.type() == kFloat16 ? bits->value.as<Cast>() : nullptr;
  return rounded && rounded->value.type() == kFloat32 ? rounded->value : Expr();
}

}  // namespace

void GlslValues::reserve_names(c::Names& names) const {
  names.reserve(kKeywords);
  names.reserve(kFunctions);
  for (const std::string_view prefix : kTypePrefixes) names.reserve_prefix(prefix);
  for (const std::string_view prefix : {"gl_", "GL_"}) names.forbid_prefix(prefix);
}

std::string GlslValues::type_name(DataType type) {
  if (type.is_handle()) throw ProgramError("GLSL has no pointers").help("index a buffer, or a view of it");
  if (type == kBool) return "bool";
  type = held_as(type);
  if (type.bits < 32) return "int";
  const bool is_long = type.bits == 64;
  if (type.is_float()) {
    return type.is_scalar() ? (is_long ? "double" : "float") : fmt::format("{}vec{}", is_long ? "d" : "", type.lanes);
  }
  if (is_long) require("shader_explicit_arithmetic_types_int64");
  if (type.is_scalar()) return is_long ? fmt::format("{}_t", type) : type.is_signed() ? "int" : "uint";
  return fmt::format("{}{}vec{}", type.is_signed() ? 'i' : 'u', is_long ? "64" : "", type.lanes);
}

std::string_view GlslValues::suffix(DataType type) const { return type == kFloat64 ? "lf" : Dialect::suffix(type); }

Code GlslValues::cast(DataType to, const Code& value) {
  Code converted = call_to(type_name(to), {value});
  if (to.bits >= 32 || to.is_bool()) return converted;
  if (to.is_signed()) {  // drivers see through shifts, but not through `bitfieldExtract`
    const Code spare{std::to_string(32 - to.bits)};
    return infix(infix(converted, "<<", spare), ">>", spare);
  }
  return infix(converted, "&", {to.bits == 8 ? "0xff" : "0xffff"});
}

std::optional<Code> GlslValues::convert(DataType to, DataType from, const Code& value) {
  if (from.is_bool()) return call_to(type_name(to), {value});
  if (to != kFloat16 && from != kFloat16) return std::nullopt;
  require("shader_explicit_arithmetic_types_float16");
  if (to == kFloat16) {
    // Or NVIDIA's driver would drop a rounding that it can follow back to float32.
    define_function("int to_half(float value)", "return int(packFloat2x16(f16vec2(value, 0))) | opaque_zero;");
    return call_to("to_half", {value});
  }
  define_function("float from_half(int bits)", "return float(unpackFloat2x16(uint(bits)).x);");
  return call_to("from_half", {value});
}

// One instruction rounds two numbers, and is quicker than the one that rounds one.
std::optional<Code> GlslValues::in_one_step(const Binary& node, FunctionRef<Code(const Expr&)> code) {
  const auto* raised = node.op == BinaryOp::bit_or && node.a.type() == kUInt32 ? node.b.as<Binary>() : nullptr;
  if (!raised || raised->op != BinaryOp::shift_left || !is_constant(raised->b, 16)) return std::nullopt;
  const Expr low = rounded_to_half(node.a);
  const Expr high = rounded_to_half(raised->a);
  if (!low || !high) return std::nullopt;
  require("shader_explicit_arithmetic_types_float16");
  define_function("uint to_halves(float low, float high)",
                  "return packFloat2x16(f16vec2(low, high)) | uint(opaque_zero);");
  return call_to("to_halves", {code(low), code(high)});
}

Code GlslValues::reinterpret(DataType to, DataType from, const Code& value) {
  if (to.is_bool() || from.is_bool()) return call_to(type_name(to), {value});
  to = held_as(to);
  from = held_as(from);
  if (to == from) return value;
  if (to.is_float() == from.is_float()) return cast(to, value);
  const DataType whole = to.is_float() ? from : to;
  const bool is_long = whole.bits == 64;
  type_name(whole);  // for its extension
  const std::string_view width = is_long ? "64" : "";
  if (to.is_float()) {
    return call_to(fmt::format("{}{}BitsTo{}", whole.is_signed() ? "int" : "uint", width, is_long ? "Double" : "Float"),
                   {value});
  }
  return call_to(fmt::format("{}BitsTo{}{}", is_long ? "double" : "float", whole.is_signed() ? "Int" : "Uint", width),
                 {value});
}

// Vulkan lets a float32 quotient or root be a few places off. Their exact error, from halves of their digits, mends
// that. Where the mended number is close to a tie, `near` and `far` differ, and a second exact error picks one. The
// halves of a tiny number may be flushed to zero, so it is scaled, or its quotient is left alone.
void GlslValues::define_shortfall() {
  define_function("float shortfall(float total, float a, float b)",
                  R"(float a1 = uintBitsToFloat(floatBitsToUint(a) & 0xfffff000u), a2 = a - a1;
  float b1 = uintBitsToFloat(floatBitsToUint(b) & 0xfffff000u), b2 = b - b1;
  return fma(-a2, b2, fma(-a2, b1, fma(-a1, b2, fma(-a1, b1, total))));)");
}

std::optional<Code> GlslValues::operate(BinaryOp op, DataType type, const Code& a, const Code& b) {
  using enum BinaryOp;
  const std::string name = type_name(type);
  if (type.is_bool()) {
    if (op == bit_and || op == min || op == mul) return infix(a, "&&", b);
    if (op == bit_or || op == max) return infix(a, "||", b);
    if (op == bit_xor) return infix(a, "!=", b);
    if (op == eq || op == ne || op == logical_and || op == logical_or) return std::nullopt;
    static constexpr std::string_view kOrders[] = {"<", "<=", ">", ">="};
    ensure(is_comparison(op), "bools are not added or divided");
    return infix(cast(kInt32, a), kOrders[static_cast<int>(op) - static_cast<int>(lt)], cast(kInt32, b));
  }
  if (op == mod && type.is_signed()) {  // GLSL's own has no result for a negative operand
    define_function(fmt::format("{0} truncated_remainder({0} a, {0} b)", name), "return a - a / b * b;");
    return call_to("truncated_remainder", {a, b});
  }
  if (op != div || type != kFloat32) return std::nullopt;
  define_shortfall();
  define_function("float divide(float a, float b)", R"(float rough = a / b, error = shortfall(a, rough, b) / b;
  float near = fma(error, 0.9999f, rough), far = fma(error, 1.0001f, rough);
  if (near != far && abs(2.0f * shortfall(a, near, b)) > abs((far - near) * b)) near = far;
  return min(min(abs(a), abs(b)), abs(rough)) > 1e-23f && abs(error) < abs(rough) ? near : rough;)");
  return call_to("divide", {a, b});
}

Code GlslValues::intrinsic(const Call& call, const std::vector<Code>& operands) {
  switch (call.intrinsic) {
    case Intrinsic::abs: return call_to("abs", operands);
    case Intrinsic::round: return call_to("roundEven", operands);
    case Intrinsic::popcount: return cast(kUInt32, call_to("bitCount", operands));
    case Intrinsic::clz: return cast(kUInt32, infix({"31"}, "-", call_to("findMSB", operands)));
    default: break;
  }
  if (call.intrinsic != Intrinsic::sqrt || call.type != kFloat32) return Dialect::intrinsic(call, operands);
  define_shortfall();
  define_function("float square_root(float number)", R"(bool is_tiny = number < 1e-23f;
  float a = number * (is_tiny ? 18446744073709551616.0f : 1.0f);  // 2^64
  float rough = sqrt(a), error = shortfall(a, rough, rough) / (rough + rough);
  float near = fma(error, 0.9999f, rough), far = fma(error, 1.0001f, rough);
  if (near != far && shortfall(a, near, far) > 0.0f == far > near) near = far;
  return (abs(error) < rough ? near : rough) * (is_tiny ? 1.0f / 4294967296.0f : 1.0f);)");
  return call_to("square_root", operands);
}

// GLSL has more, but with loose bounds, on narrow ranges, and only for float32.
bool GlslValues::lacks(Intrinsic function, DataType type) const {
  using enum Intrinsic;
  if (type.is_integer()) return function == abs || (function != bitwise_not && type != kUInt32);
  if (type == kFloat64 && (function == trunc || function == round)) return true;  // lavapipe's are wrong
  return !(function == sqrt || (function >= floor && function <= round) || function == fma || function == isnan ||
           function == isinf || function == abs);
}

std::string GlslValues::directives() const {
  std::string text = "#version 450\n";
  for (const std::string& extension : extensions_) text += fmt::format("#extension {} : require\n", extension);
  return text;
}

}  // namespace treadle::vulkan
