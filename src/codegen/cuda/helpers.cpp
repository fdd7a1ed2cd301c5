#include "codegen/cuda/helpers.h"

#include <algorithm>
#include <bit>

namespace treadle::cuda {
namespace {

/// A variable as an operand of `asm`.
std::string asm_operand(std::string_view access, DataType type, std::string_view name) {
  if (type.bits == 16) return fmt::format(R"("{}h"({}.bits))", access, name);
  return fmt::format(R"("{}{}"({}))", access, type.is_float() ? 'f' : 'r', name);
}

std::string_view narrow_opcode(BinaryOp op) {
  ensure(op <= BinaryOp::mul, "other operations on narrow floats have been widened");
  return op == BinaryOp::add ? "add" : op == BinaryOp::sub ? "sub" : "mul";
}

}  // namespace

std::string ptx_type(DataType type) {
  if (type == kBFloat16) return "bf16";
  if (type.is_float() && type.bits == 8) return type == kFloat8E4M3 ? "e4m3" : "e5m2";
  return fmt::format("{}{}", type.is_float() ? 'f' : type.is_signed() ? 's' : 'u', type.bits);
}

void Helpers::define(std::string definition) {
  if (std::ranges::find(definitions_, definition) == definitions_.end()) definitions_.push_back(std::move(definition));
}

// NVRTC has no <stdint.h>.
void Helpers::paste(const std::string& source) {
  for (const int bits : {8, 16, 32, 64}) {
    for (const DataType whole : {int_type(bits), uint_type(bits)}) {
      const std::string name = fmt::format("{}_t", whole);
      if (source.find(name) != std::string::npos) define(fmt::format("using {} = {};\n", name, type(whole)));
    }
  }
  define(source + "\n");
}

void Helpers::define_function(std::string_view signature, std::string_view body) {
  define(fmt::format("__device__ __forceinline__ {} {{\n  {}\n}}\n", signature, body));
}

void Helpers::define_instruction(std::string_view name, std::string_view opcode, DataType result,
                                 const std::vector<DataType>& operands) {
  std::vector<std::string> parameters;
  std::vector<std::string> inputs;
  for (const DataType operand : operands) {
    const std::string_view parameter = parameters.empty() ? "a" : "b";
    parameters.push_back(fmt::format("{} {}", type(operand), parameter));
    inputs.push_back(asm_operand("", operand, parameter));
  }
  define_function(fmt::format("{} {}({})", type(result), name, join(parameters)),
                  fmt::format("{} result;\n  asm(\"{} %0, %1{};\" : {} : {});\n  return result;", type(result), opcode,
                              operands.size() > 1 ? ", %2" : "", asm_operand("=", result, "result"), join(inputs)));
}

std::string Helpers::type(DataType scalar) {
  static constexpr const char* kSigned[] = {"signed char", "short", "int", "long long"};
  static constexpr const char* kUnsigned[] = {"unsigned char", "unsigned short", "unsigned", "unsigned long long"};
  if (scalar.is_integer()) return (scalar.is_signed() ? kSigned : kUnsigned)[std::countr_zero(scalar.bits) - 3];
  if (!scalar.is_float()) return scalar.is_bool() ? "bool" : scalar.is_handle() ? "void*" : "void";
  if (scalar.bits > 16) return scalar.bits == 32 ? "float" : "double";
  std::string name = scalar.bits == 8 ? ptx_type(scalar) : scalar == kFloat16 ? "half" : "bfloat16";
  define(fmt::format("struct {} {{\n  {} bits;\n}};\n", name, type(uint_type(scalar.bits))));
  return name;
}

std::string Helpers::from_bits(DataType narrow) {
  define_function(fmt::format("{0} as_{0}({1} bits)", type(narrow), type(uint_type(narrow.bits))), "return {bits};");
  return "as_" + type(narrow);
}

std::string Helpers::to_float(DataType narrow) {
  if (narrow == kFloat16) {
    define_instruction("to_float", "cvt.f32.f16", kFloat32, {narrow});
  } else {
    define_function(fmt::format("float to_float({} a)", type(narrow)),
                    "return __uint_as_float((unsigned)a.bits << 16);");
  }
  return "to_float";
}

std::string Helpers::e4m3_to_half() {
  define_function(fmt::format("{} to_half({} a)", type(kFloat16), type(kFloat8E4M3)), R"(unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)a.bits));
  return {(unsigned short)pair};)");
  return "to_half";
}

std::string Helpers::to_narrow(DataType narrow, DataType from) {
  if (narrow == kBFloat16 && compute_capability_ < 80) {
    throw ProgramError("computing in bfloat16 needs sm_80 or later, but the target is sm_{}", compute_capability_);
  }
  std::string name = "to_" + type(narrow);
  define_instruction(name, fmt::format("cvt.rn.{}.{}", ptx_type(narrow), ptx_type(from)), narrow, {from});
  return name;
}

// Naming the rounding keeps ptxas from fusing a product into a sum, which would round once where NumPy rounds twice.
void Helpers::narrow_operator(BinaryOp op, DataType narrow) {
  define_instruction(fmt::format("operator{}", op), fmt::format("{}.rn.{}", narrow_opcode(op), ptx_type(narrow)),
                     narrow, {narrow, narrow});
}

std::string Helpers::pair_operator(BinaryOp op, DataType narrow) {
  const std::string opcode = fmt::format("{}.rn.{}x2", narrow_opcode(op), ptx_type(narrow));
  std::string name = fmt::format("{}{}_{}x2", kInstructionPrefix, narrow_opcode(op), ptx_type(narrow));
  if (narrow == kFloat16 || compute_capability_ >= 90) {
    define_instruction(name, opcode, kUInt32, {kUInt32, kUInt32});
    return name;
  }
  // Only the fused form exists: a + b is b * 1 + a, a - b is b * -1 + a, and a * b is a * b + -0.
  static constexpr std::string_view kOperands[] = {
      R"("r"(b), "r"(0x3f803f80), "r"(a))", R"("r"(b), "r"(0xbf80bf80), "r"(a))", R"("r"(a), "r"(b), "r"(0x80008000))"};
  define_function(fmt::format("unsigned {}(unsigned a, unsigned b)", name),
                  fmt::format("asm(\"fma.rn.bf16x2 %0, %1, %2, %3;\" : \"=r\"(a) : {});\n  return a;",
                              kOperands[static_cast<int>(op)]));
  return name;
}

// Left to itself, ptxas spends an instruction on each constant.
std::string Helpers::mask_and_flip() {
  std::string name = fmt::format("{}mask_and_flip", kInstructionPrefix);
  define_function(fmt::format("unsigned {}(unsigned a, unsigned mask, unsigned flipped)", name),
                  R"(asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(a) : "r"(a), "r"(mask), "r"(flipped));
  return a;)");
  return name;
}

std::string Helpers::extreme(BinaryOp op, DataType real) {
  std::string name = op == BinaryOp::min ? "minimum" : "maximum";
  if (real.bits <= 32 && compute_capability_ >= 80) {
    define_instruction(name, fmt::format("{}.NaN.{}", op, ptx_type(real)), real, {real, real});
  } else {
    define_function(fmt::format("{0} {1}({0} a, {0} b)", type(real), name),
                    fmt::format("return isnan(a) || isnan(b) ? a + b : f{}(a, b);", op));
  }
  return name;
}

// The power is never above 1, so a result that is subnormal is not lost to an overflow, and the divisor needs none of
// a full division's care.
std::string Helpers::sigmoid(DataType real) {
  define_function(fmt::format("{0} sigmoid({0} a)", type(real)), real == kFloat32
                                                                     ? R"(float power = expf(-fabsf(a)), share;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(1 + power));
  return a < 0 ? power * share : share;)"
                                                                     : R"(double power = exp(-fabs(a));
  return (a < 0 ? power : 1) / (1 + power);)");
  return "sigmoid";
}

// 2 / (1 + e^-2a) takes a third of the instructions of `tanhf`, and nothing cancels in it.
std::string Helpers::one_plus_tanh() {
  define_function("float one_plus_tanh(float a)",
                  R"(asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(a * -2.88539008f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(fmaf(a, 0.5f, 0.5f)));
  return a;)");
  return "one_plus_tanh";
}

std::string Helpers::magnitude(DataType whole) {
  define_function(fmt::format("{0} magnitude({0} a)", type(whole)),
                  fmt::format("return a < 0 ? 0 - ({})a : a;", type(uint_type(whole.bits))));
  return "magnitude";
}

std::string Helpers::dynamic_shared(int alignment) {
  dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, alignment);
  return "dynamic_shared";
}

std::string Helpers::atomic_add(DataType scalar) {
  const std::string signature = fmt::format("{0} atomicAdd({0}* address, {0} value)", type(scalar));
  if (scalar == kInt64) {
    define_function(signature, "return atomicAdd((unsigned long long*)address, (unsigned long long)value);");
  } else if (scalar == kBFloat16 && compute_capability_ < 90) {
    const std::string sum = fmt::format("{0}({1}(old) + {1}(value))", to_narrow(scalar, kFloat32), to_float(scalar));
    define_function(signature, fmt::format(R"(for (bfloat16 old = *address;;) {{
    unsigned short found = atomicCAS(&address->bits, old.bits, {}.bits);
    if (found == old.bits) return old;
    old.bits = found;
  }})",
                                           sum));
  } else if (scalar.bits == 16) {
    define_function(signature, fmt::format(R"({} old;
  asm volatile("atom.add.noftz.{} %0, [%1], %2;" : {} : "l"(address), {} : "memory");
  return old;)",
                                           type(scalar), ptx_type(scalar), asm_operand("=", scalar, "old"),
                                           asm_operand("", scalar, "value")));
  }
  return "atomicAdd";
}

std::string Helpers::atomic_cas(DataType whole) {
  if (whole == kInt64) {
    define_function(
        "long long atomicCAS(long long* address, long long old, long long value)",
        "return atomicCAS((unsigned long long*)address, (unsigned long long)old, (unsigned long long)value);");
  }
  return "atomicCAS";
}

std::string Helpers::copy(int bytes, std::string_view word) {
  std::string name = fmt::format("{}{}b", kCopyPrefix, 8 * bytes);
  define_function(fmt::format("void {}(void* to, const void* from)", name),
                  fmt::format("*({0}*)to = *(const {0}*)from;", word));
  return name;
}

std::string Helpers::shared_address() {
  define_function("unsigned shared_address(const void* pointer)",
                  "return (unsigned)__cvta_generic_to_shared(pointer);");
  return "shared_address";
}

std::string Helpers::in_peer() {
  define_function("void* in_peer(const void* pointer, int rank)", R"(void* result;
  asm("mapa.u64 %0, %1, %2;" : "=l"(result) : "l"(pointer), "r"(rank));
  return result;)");
  return "in_peer";
}

// The driver gives a cooperative launch a counter, at an address that is in two special registers. The blocks together
// add 2^31 to it, so each waits for its top bit to change, and it needs no reset.
std::string Helpers::grid_sync() {
  define_function("void grid_sync()", R"(__syncthreads();
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    unsigned high, low;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    unsigned* counter = (unsigned*)((unsigned long long)high << 32 | low) + 1;
    unsigned others = gridDim.x * gridDim.y * gridDim.z - 1;
    __threadfence();
    unsigned before = atomicAdd(counter, (blockIdx.x | blockIdx.y | blockIdx.z) == 0 ? 0x80000000u - others : 1u);
    while ((int)(before ^ *(volatile unsigned*)counter) >= 0) {}
    __threadfence();
  }
  __syncthreads();)");
  return "grid_sync";
}

std::string Helpers::tensor_map_type() {
  define("struct __align__(64) TensorMap {\n  unsigned long long opaque[16];\n};\n");
  return "TensorMap";
}

std::string Helpers::text() const {
  std::string text;
  for (const std::string& definition : definitions_) text += definition + "\n";
  if (dynamic_shared_alignment_ != 0) {
    text +=
        fmt::format("extern __shared__ __align__({}) unsigned char dynamic_shared[];\n\n", dynamic_shared_alignment_);
  }
  return text;
}

}  // namespace treadle::cuda
