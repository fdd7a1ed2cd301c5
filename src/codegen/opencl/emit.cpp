// OpenCL C 1.2 as a dialect of the shared emitter.

#include "codegen/opencl/emit.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/c/kernel.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/print_format.h"

namespace treadle {
namespace {

using c::call_to;
using c::Code;

constexpr int kAllocationAlignment = 16;
constexpr size_t kLongestLaneList = 60;

constexpr std::string_view kReserved =
    "kernel global local constant generic uniform pipe read_only write_only read_write vec_step kernel_exec size_t "
    "ptrdiff_t intptr_t uintptr_t event_t queue_t sampler_t ndrange_t clk_event_t reserve_id_t MAXFLOAT CHAR_BIT "
    "MAX_WORK_DIM barrier mem_fence get_group_id get_local_id min max fabs rint printf vload_half vstore_half_rte "
    "from_half to_half device_fence narrow_id dynamic_shared";
constexpr std::string_view kReservedPrefixes[] = {"as_",  "any_", "atom_", "atomic_", "cl_",      "cles_",  "image",
                                                  "CL_",  "CLK_", "FLT_",  "DBL_",    "HALF_",    "FP_",    "M_",
                                                  "POCL", "LLVM", "IMG_",  "CLANG_",  "HUGE_VAL", "ATOMIC_"};
constexpr std::string_view kScalarTypes[] = {"bool", "char", "uchar", "short", "ushort", "int",
                                             "uint", "long", "ulong", "half",  "float",  "double"};
constexpr std::string_view kLimits[] = {"CHAR", "SCHAR", "UCHAR", "SHRT", "USHRT", "INT", "UINT", "LONG", "ULONG"};

// OpenCL 1.2 promises no order between work-groups, and NVIDIA's `mem_fence` gives none.
constexpr std::string_view kDeviceFence = R"(static inline void device_fence(void) {
#ifdef cl_nv_pragma_unroll
  __asm__ volatile("membar.gl;" ::: "memory");
#else
  mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
}
)";

// NVIDIA's compiler would keep the 64 bits of an id, and work out each index in their upper half. That is slow, and
// its assembler then gives some loads wrong addresses.
constexpr std::string_view kNarrowId = R"(#ifdef cl_nv_pragma_unroll
static inline int narrow_id(size_t id) {
  int low;
  __asm__("cvt.u32.u64 %0, %1;" : "=r"(low) : "l"(id));
  return low;
}
#else
#define narrow_id(id) id
#endif
)";

// PoCL's own function is full of branches, and a kernel with many takes it minutes to compile.
constexpr std::string_view kToHalf = R"( bits;
#ifdef __F16C__
  __builtin_store_halff(value, (half*)&bits);
#else
  vstore_half_rte(value, 0, (half*)&bits);
#endif
  return bits;)";

class OpenClDialect final : public c::Dialect {
 public:
  explicit OpenClDialect(const Target& target) : offset_type_(target.has_int64 ? kUInt64 : kUInt32) {}

  std::vector<runtime::OpenClSource::Entry> entries;

 private:
  std::string_view language() const override { return "OpenCL C"; }

  void reserve_names(c::Names& names) const override {
    names.reserve(kReserved);
    for (const std::string_view prefix : kReservedPrefixes) names.reserve_prefix(prefix);
    for (const std::string_view type : kScalarTypes) names.reserve(fmt::format("{0} {0}2 {0}3 {0}4 {0}8 {0}16", type));
    for (const std::string_view name : kLimits) names.reserve(fmt::format("{0}_MIN {0}_MAX", name));
    for (const IntrinsicInfo& row : all_intrinsics()) {
      if (row.is_lanewise()) names.reserve(row.name);
    }
  }

  void enable(std::string_view extension) { define(fmt::format("#pragma OPENCL EXTENSION {} : enable\n", extension)); }

  std::string type_name(DataType type) override {
    static constexpr std::string_view kIntegers[] = {"char", "short", "int", "long"};
    if (type.is_handle()) return "__auto_type";  // a pointer's type must name its address space
    type = held_as(type);
    if (type.is_vector()) return fmt::format("{}{}", type_name(type.element()), type.lanes);
    if (type.is_integer()) {
      return fmt::format("{}{}", type.is_signed() ? "" : "u", kIntegers[std::countr_zero(type.bits) - 3]);
    }
    if (type == kFloat64) enable("cl_khr_fp64");
    return type == kFloat64 ? "double" : type.is_float() ? "float" : type.is_bool() ? "bool" : "void";
  }

  /// Of memory and of arguments. A `bool` has no fixed size.
  std::string stored_name(DataType type) { return type == kBool ? "uchar" : type_name(type); }

  std::string pointee_name(DataType type) override { return type == kBool ? stored_name(type) : aliasing_name(type); }

  std::string_view address_space(Scope scope) const override {
    return scope == Scope::global ? "global " : is_shared(scope) ? "local " : "";
  }

  using Dialect::literal;
  Code literal(const FloatImm& number) override {
    if (number.type != kFloat32 || !std::isinf(number.value)) return Dialect::literal(number);
    return c::number(number.value < 0 ? "-INFINITY" : "INFINITY");
  }

  std::optional<Code> convert(DataType to, DataType from, const Code& value) override {
    // These two work on every device, whether or not it can compute in float16.
    if (from == kFloat16) {
      define_function(fmt::format("float from_half({} bits)", aliasing_name(from)),
                      "return vload_half(0, (const half*)&bits);");
      return call_to("from_half", {value});
    }
    if (to == kFloat16) {
      define_function("ushort to_half(float value)", aliasing_name(to) + std::string(kToHalf));
      return call_to("to_half", {value});
    }
    // Built-in functions are overloaded, so C's promotion is not enough.
    return to == kInt32 ? std::optional(cast(to, value)) : std::nullopt;
  }

  Code reinterpret(DataType to, DataType from, const Code& value) override {
    if (to.is_handle()) throw ProgramError("OpenCL C has no casts from numbers to addresses");
    if (from.is_handle()) return cast(to, value);
    if (held_as(to) == held_as(from)) return value;
    if (!held_as(to).is_float() && !held_as(from).is_float()) return cast(to, value);
    return call_to("as_" + type_name(to), {value});
  }

  Code vector(DataType type, const std::vector<Code>& lanes) override {
    return {fmt::format("({})({})", type_name(type), c::listed(lanes, kLongestLaneList)), c::Binding::unary};
  }

  /// PoCL's float64 `exp` overflows too soon.
  bool lacks(Intrinsic function, DataType type) const override {
    return Dialect::lacks(function, type) || (function == Intrinsic::exp && type == kFloat64);
  }

  Code intrinsic(const Call& call, const std::vector<Code>& operands) override {
    switch (call.intrinsic) {
      case Intrinsic::cta_sync: return call_to("barrier", {{"CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"}});
      case Intrinsic::thread_fence: define(std::string(kDeviceFence)); return call_to("device_fence", {});
      case Intrinsic::atomic_add: return atomic("add", call.type, operands);
      case Intrinsic::atomic_cas: return atomic("cmpxchg", call.type, operands);
      case Intrinsic::print: return print(call, operands);
      default: break;
    }
    const IntrinsicInfo& row = info(call.intrinsic);
    if (!row.is_lanewise() || !call.type.is_integer()) return Dialect::intrinsic(call, operands);
    const Code result = call_to(row.name, {call.type.bits < 32 ? cast(call.type, operands[0]) : operands[0]});
    return call.intrinsic == Intrinsic::abs ? cast(call.type, result) : result;  // it gives an unsigned number
  }

  Code atomic(std::string_view operation, DataType type, const std::vector<Code>& operands) {
    if (type.bits == 64) enable("cl_khr_int64_base_atomics");
    return call_to(fmt::format("{}_{}", type.bits == 64 ? "atom" : "atomic", operation), operands);
  }

  Code print(const Call& call, std::vector<Code> operands) {
    PrintFormat format = PrintFormat::parse(text_operand(call, 0));
    std::string text;
    size_t position = 1;
    for (const Conversion& conversion : format.conversions) {
      const bool is_long = call.operands[position].type().bits == 64 && !conversion.takes_float();
      if (conversion.letter == 'c') operands[position] = cast(kInt32, operands[position]);
      text += fmt::format("{}%{}{}{}", to_string(PrintFormat{.ending = conversion.before}), conversion.layout,
                          is_long && conversion.letter != 'c' ? "l" : "", conversion.letter);
      ++position;
    }
    operands[0] = c::quoted(text + to_string(PrintFormat{.ending = format.ending}));
    return call_to("printf", operands);
  }

  c::Opening begin_kernel(const std::string& name, const std::vector<c::NamedParameter>& parameters,
                          const Launch& launch, c::Names& names) override {
    c::Opening opening{.head = fmt::format("{}kernel void {}", size_attribute(launch), name)};
    runtime::OpenClSource::Entry& entry = entries.emplace_back();
    entry.name = name;
    entry.offset_bytes = offset_type_.bytes();
    for (const auto& [var, buffer, parameter, is_written] : parameters) {
      if (!buffer) {
        if (var.type().is_handle())
          throw ProgramError("OpenCL C has no pointers but those to buffers, so not `{}`", var);
        const bool is_unused = var.type() == kInt64 && offset_type_ == kUInt32;
        opening.parameters.push_back(fmt::format("{} {}", is_unused ? "uint2" : stored_name(var.type()), parameter));
        entry.arguments.push_back({.bytes = var.type().bytes()});
        continue;
      }
      // `restrict` on what is written would also rule out the writes of other threads.
      const std::string offset = names.claim(parameter + "_offset");
      opening.parameters.push_back(fmt::format(
          "global {}{}* {}{}, {} {}", is_written ? "" : "const ", stored_name(buffer->type),
          buffer->is_exclusive && !is_written ? "restrict " : "", parameter, type_name(offset_type_), offset));
      opening.statements.push_back(fmt::format("{} += {}", parameter, offset));
      entry.arguments.push_back({.bytes = buffer->type.bytes(), .is_buffer = true});
    }
    walk(launch.body,
         [&](const Allocate& node) { entry.has_dynamic_shared |= node.buffer->scope == Scope::shared_dynamic; });
    if (entry.has_dynamic_shared) opening.parameters.emplace_back("local uint4* dynamic_shared");
    return opening;
  }

  /// Lets the compiler leave enough registers for each thread.
  static std::string size_attribute(const Launch& launch) {
    std::array<int64_t, 3> block = {1, 1, 1};
    for (const ThreadIndex& index : launch.indices) {
      if (is_thread_axis(index.axis)) block[static_cast<int>(index.axis) % 3] = as_int(index.extent).value_or(0);
    }
    return std::ranges::min(block) < 1 ? "" : fmt::format("__attribute__((reqd_work_group_size({})))\n", join(block));
  }

  c::Declaration allocation(const Buffer& buffer, const std::string& name) override {
    if (buffer->scope == Scope::shared_dynamic) return view(buffer, true, name, {"dynamic_shared"}, std::nullopt);
    const bool is_local = buffer->scope != Scope::shared;
    return {fmt::format("{}{} __attribute__((aligned({})))", address_space(buffer->scope), array(buffer, name),
                        std::max(buffer->alignment, kAllocationAlignment)),
            is_local ? c::Declaration::here : c::Declaration::kernel_start};
  }

  Code thread_index(ThreadAxis axis) override {
    define(std::string(kNarrowId));
    const Code dimension{std::to_string(static_cast<int>(axis) % 3)};
    return call_to("narrow_id", {call_to(is_block_axis(axis) ? "get_group_id" : "get_local_id", {dimension})});
  }

  DataType offset_type_;
};

}  // namespace

runtime::OpenClSource emit_opencl(const std::vector<Function>& kernels, const Target& target) {
  OpenClDialect dialect(target);
  const c::KernelSources sources = c::emit_kernels(kernels, dialect);
  return {dialect.definitions() + sources.text, std::move(dialect.entries)};
}

}  // namespace treadle
