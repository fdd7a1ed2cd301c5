// Metal Shading Language as a dialect of the shared emitter. Section numbers are those of Apple's specification, 4.1.

#include "codegen/metal/emit.h"

#include <bit>
#include <cmath>

#include "codegen/c/kernel.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

using c::call_to;
using c::Code;

constexpr int kAllocationAlignment = 16;

// Apple's compiler takes fast math for granted, and older ones lack the pragma (1.6.3).
constexpr std::string_view kPrologue = R"(#include <metal_stdlib>
using namespace metal;

#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#endif

)";

constexpr std::string_view kReserved =
    "kernel vertex fragment device constant thread threadgroup threadgroup_imageblock ray_data object_data coherent "
    "metal precise as_type mem_flags threadgroup_barrier simdgroup_barrier simd_shuffle simd_active_threads_mask min "
    "max fabs rint assert "
    "offsetof MAXFLOAT MAXHALF MAXBFLOAT CHAR_BIT half bfloat uchar ushort uint ulong size_t ptrdiff_t "
    "float2 float4 int2 int4 uint2 uint3 uint4 long2 ulong2 "
    "scalars threadgroup_position thread_position simd_lane threadgroup_memory "
    "truncmod lane_at lane_up lane_down lane_xor";
constexpr std::string_view kReservedPrefixes[] = {"any_",  "atomic_", "memory_order", "METAL_", "FLT_",    "HALF_",
                                                  "BFLT_", "DBL_",    "HUGE_VAL",     "FP_",    "Scalars_"};
constexpr std::string_view kConstants[] = {"E",    "LOG2E", "LOG10E", "LN2",      "LN10",  "PI",     "PI_2",
                                           "PI_4", "1_PI",  "2_PI",   "2_SQRTPI", "SQRT2", "SQRT1_2"};
constexpr std::string_view kLimits[] = {"CHAR", "SCHAR", "UCHAR", "SHRT", "USHRT", "INT", "UINT", "LONG", "ULONG"};

/// The name of a helper that finds the lane which a shuffle reads, and its answer. Empty for any other intrinsic.
std::pair<std::string_view, std::string_view> source_lane(Intrinsic intrinsic) {
  switch (intrinsic) {
    case Intrinsic::warp_shuffle: return {"lane_at", "lane - lane % width + step % width"};
    case Intrinsic::warp_shuffle_up: return {"lane_up", "lane % width >= step % 32 ? lane - step % 32 : lane"};
    case Intrinsic::warp_shuffle_down:
      return {"lane_down", "lane % width + step % 32 < width ? lane + step % 32 : lane"};
    case Intrinsic::warp_shuffle_xor:
      return {"lane_xor", "(lane ^ step % 32) / width <= lane / width ? lane ^ step % 32 : lane"};
    default: return {};
  }
}

/// Whether the function is less exact under fast math, and so has a twin in `precise` (tables 8.1 and 8.2).
bool has_precise_twin(Intrinsic function) {
  using enum Intrinsic;
  return function <= atanh || function == pow || function == fmod || function == atan2;
}

class MetalDialect final : public c::Dialect {
 public:
  explicit MetalDialect(int most_threads) : most_threads_(most_threads) {}

  std::vector<runtime::KernelInterface> interfaces;

 private:
  std::string_view language() const override { return "Metal"; }

  void reserve_names(c::Names& names) const override {
    names.reserve(kReserved);
    for (const std::string_view prefix : kReservedPrefixes) names.reserve_prefix(prefix);
    for (const std::string_view name : kConstants) names.reserve(fmt::format("M_{0}_F M_{0}_H M_{0}_BF", name));
    for (const std::string_view name : kLimits) names.reserve(fmt::format("{0}_MIN {0}_MAX", name));
    for (const IntrinsicInfo& row : all_intrinsics()) {
      if (row.is_lanewise()) names.reserve(row.name);
    }
  }

  std::string type_name(DataType type) override {
    static constexpr std::string_view kIntegers[] = {"char", "short", "int", "long"};
    if (type == kFloat16) return "half";
    if (type.is_handle()) return "auto";  // a pointer's type must name its address space (4)
    type = held_as(type);
    if (type.is_vector()) return fmt::format("{}{}", type_name(type.element()), type.lanes);
    if (type.is_integer()) {
      return fmt::format("{}{}", type.is_signed() ? "" : "u", kIntegers[std::countr_zero(type.bits) - 3]);
    }
    if (type == kFloat64) throw ProgramError("Metal has no float64").help("compute in float32");
    return type.is_float() ? "float" : type.is_bool() ? "bool" : "void";
  }

  std::string pointee_name(DataType type) override { return aliasing_name(type); }

  /// Functions are overloaded for narrow integers, and `as_type` goes by size, so C's promotion is not enough.
  std::optional<Code> convert(DataType to, DataType /*from*/, const Code& value) override {
    return to == kInt32 ? std::optional(cast(to, value)) : std::nullopt;
  }

  using Dialect::literal;
  Code literal(const FloatImm& number) override {
    if (number.type != kFloat16 || !std::isfinite(number.value)) return Dialect::literal(number);
    return call_to("half", {Dialect::literal(FloatImm{kFloat32, number.value})});
  }

  /// `as_type` wants equal sizes, so a narrow integer is first cast back from the `int` that it may have become.
  Code reinterpret(DataType to, DataType from, const Code& value) override {
    if (to.is_handle() || from.is_handle()) throw ProgramError("Metal has no casts between addresses and numbers");
    if (type_name(to) == type_name(from)) return value;
    const auto is_float = [](DataType type) { return type == kFloat16 || held_as(type).is_float(); };
    if (!is_float(to) && !is_float(from)) return cast(to, value);
    const bool may_be_promoted = from.bits < 32 && !is_float(from);
    return call_to(fmt::format("as_type<{}>", type_name(to)), {may_be_promoted ? cast(from, value) : value});
  }

  /// `%` is undefined for a negative operand (3.1).
  std::optional<Code> operate(BinaryOp op, DataType type, const Code& a, const Code& b) override {
    if (op != BinaryOp::mod || !type.is_signed()) return std::nullopt;
    define_function(fmt::format("{0} truncmod({0} a, {0} b)", type_name(type.bits == 64 ? type : kInt32)),
                    "return a - a / b * b;");
    return call_to("truncmod", {a, b});
  }

  bool lacks(Intrinsic function, DataType type) const override {
    using enum Intrinsic;
    return function == expm1 || function == log1p || function == erf || function == sigmoid || function == hypot ||
           function == nextafter || (function == abs && type.is_integer());
  }

  Code intrinsic(const Call& call, const std::vector<Code>& operands) override {
    switch (call.intrinsic) {
      case Intrinsic::cta_sync: return call_to("threadgroup_barrier", {shared_memories()});
      case Intrinsic::warp_sync: return call_to("simdgroup_barrier", {shared_memories()});
      case Intrinsic::thread_fence:
        return call_to("atomic_thread_fence", {shared_memories(), {"memory_order_seq_cst"}});
      case Intrinsic::active_lanes: return cast(call.type, cast(kUInt64, call_to("simd_active_threads_mask", {})));
      case Intrinsic::atomic_add:
      case Intrinsic::atomic_cas: return atomic(call, operands);
      default: break;
    }
    if (!source_lane(call.intrinsic).first.empty()) return shuffle(call, operands);
    const IntrinsicInfo& row = info(call.intrinsic);
    if (row.is_lanewise() && call.type.is_integer()) return call_to(row.name, {cast(call.type, operands[0])});
    if (has_precise_twin(call.intrinsic)) return call_to(fmt::format("precise::{}", row.name), operands);
    return Dialect::intrinsic(call, operands);
  }

  Code shared_memories() const {
    return {writes_device_memory_ ? "mem_flags::mem_threadgroup | mem_flags::mem_device"
                                  : "mem_flags::mem_threadgroup"};
  }

  /// Only 32-bit integers have atomics in every address space, and the only exchange is one that may fail (6.16.4).
  Code atomic(const Call& call, std::vector<Code> operands) {
    if (call.type.bits != 32) throw ProgramError("Metal has no 64-bit atomics").help("update 32-bit elements");
    const std::string type = type_name(call.type);
    const std::string pointer =
        fmt::format("{}atomic_{}*", address_space(call.operands[0].as<AddressOf>()->buffer->scope), type);
    operands[0] = c::cast_to(pointer, operands[0]);
    if (call.intrinsic == Intrinsic::atomic_add) {
      return call_to("atomic_fetch_add_explicit", {operands[0], operands[1], {"memory_order_relaxed"}});
    }
    define_function(fmt::format("{0} atomic_cas({1} address, {0} expected, {0} value)", type, pointer),
                    type + R"( found = expected;
  while (!atomic_compare_exchange_weak_explicit(address, &found, value, memory_order_relaxed, memory_order_relaxed) &&
         found == expected) {}
  return found;)");
    return call_to("atomic_cas", operands);
  }

  /// `simd_shuffle` has no groups within a SIMD group, and takes neither bools nor 64-bit integers (6.10.2).
  Code shuffle(const Call& call, const std::vector<Code>& operands) {
    const auto [finder, answer] = source_lane(call.intrinsic);
    define_function(fmt::format("ushort {}(uint lane, uint step, uint width)", finder),
                    fmt::format("return {};", answer));
    const Code lane = call_to(finder, {{"simd_lane"}, operands[2], operands[3]});
    const DataType type = call.type;
    if (type.bits == 64) {
      const Code words = call_to("simd_shuffle", {call_to("as_type<uint2>", {operands[1]}), lane});
      return call_to(fmt::format("as_type<{}>", type_name(type)), {words});
    }
    if (type.bits == 32 || type == kFloat16) return call_to("simd_shuffle", {operands[1], lane});
    return cast(type, call_to("simd_shuffle", {cast(kInt32, operands[1]), lane}));
  }

  /// Other threadgroups are sure to see only those stores that are marked (4.8).
  std::string_view address_space(Scope scope) const override {
    if (scope == Scope::global) return has_fence_ ? "coherent(device) device " : "device ";
    return is_shared(scope) ? "threadgroup " : "thread ";
  }

  c::Opening begin_kernel(const std::string& name, const std::vector<c::NamedParameter>& parameters,
                          const Launch& launch, c::Names& /*names*/) override {
    has_fence_ = calls(launch.body, Intrinsic::thread_fence);
    writes_device_memory_ = std::ranges::any_of(parameters, &c::NamedParameter::is_written);
    c::Opening opening{.head = "kernel void " + name};
    interfaces.push_back({.name = name});
    add_arguments(parameters, variables_in(launch.body), opening);
    add_built_ins(launch, opening);

    // Without the attribute, a kernel that needs many registers may get a lower limit than the device's (5.1.3).
    Expr threads = int64(1);
    for (const ThreadIndex& index : launch.indices) {
      if (is_thread_axis(index.axis)) threads = threads * index.extent;
    }
    const int64_t most = std::max<int64_t>(as_int(threads).value_or(most_threads_), 1);
    opening.head = fmt::format("[[max_total_threads_per_threadgroup({})]]\n{}", most, opening.head);
    return opening;
  }

  void add_arguments(const std::vector<c::NamedParameter>& parameters, const VarSet& used, c::Opening& opening) {
    runtime::KernelInterface& interface = interfaces.back();
    int& index = interface.scalars_index;
    int& bytes = interface.scalars_bytes;
    int alignment = 1;
    std::string fields;
    for (const auto& [var, buffer, name, is_written] : parameters) {
      if (buffer) {
        opening.parameters.push_back(fmt::format("{}{}{}* {} [[buffer({})]]", address_space(Scope::global),
                                                 is_written ? "" : "const ", type_name(buffer->type), name, index));
        interface.parameters.push_back({name, buffer->type, true, is_written, index++});
        continue;
      }
      const DataType type = var.type();
      if (type.is_handle()) throw ProgramError("Metal has no pointers but those to buffers, so not `{}`", var);
      bytes += -bytes & (type.bytes() - 1);
      interface.parameters.push_back({.name = name, .type = type, .place = bytes});
      bytes += type.bytes();
      alignment = std::max(alignment, type.bytes());
      fields += fmt::format("  {} {};\n", type_name(type), name);
      if (used.contains(var)) opening.statements.push_back(fmt::format("{0} {1} = scalars.{1}", type_name(type), name));
    }
    if (fields.empty()) return;
    bytes += -bytes & (alignment - 1);
    const std::string structure = "Scalars_" + interface.name;
    define(fmt::format("struct {} {{\n{}}};\n", structure, fields));
    opening.parameters.push_back(fmt::format("constant {}& scalars [[buffer({})]]", structure, index));
  }

  static void add_built_ins(const Launch& launch, c::Opening& opening) {
    bool has_dynamic_memory = false;
    bool has_shuffles = false;
    walk(
        launch.body, [&](const Allocate& node) { has_dynamic_memory |= node.buffer->scope == Scope::shared_dynamic; },
        [&](const Call& call) { has_shuffles |= !source_lane(call.intrinsic).first.empty(); });
    if (has_dynamic_memory) opening.parameters.emplace_back("threadgroup uint4* threadgroup_memory [[threadgroup(0)]]");
    opening.parameters.emplace_back("uint3 threadgroup_position [[threadgroup_position_in_grid]]");
    opening.parameters.emplace_back("uint3 thread_position [[thread_position_in_threadgroup]]");
    if (has_shuffles) opening.parameters.emplace_back("uint simd_lane [[thread_index_in_simdgroup]]");
  }

  c::Declaration allocation(const Buffer& buffer, const std::string& name) override {
    if (buffer->scope == Scope::shared_dynamic) return view(buffer, true, name, {"threadgroup_memory"}, std::nullopt);
    const int alignment = std::max(buffer->alignment, kAllocationAlignment);
    if (buffer->scope != Scope::shared) return {fmt::format("alignas({}) {}", alignment, array(buffer, name))};
    const int64_t bytes = as_int(buffer->shape.front()).value_or(1) * buffer->type.bytes();
    interfaces.back().static_shared_bytes += bytes + (-bytes & (alignment - 1));
    return {fmt::format("alignas({}) threadgroup {}", alignment, array(buffer, name)), c::Declaration::kernel_start};
  }

  Code thread_index(ThreadAxis axis) override {
    const char* const position = is_block_axis(axis) ? "threadgroup_position" : "thread_position";
    return lane({position}, static_cast<int>(axis) % 3);
  }

  int most_threads_;
  bool has_fence_ = false;
  bool writes_device_memory_ = false;
};

}  // namespace

MetalSource emit_metal(const std::vector<Function>& kernels, const Target& target) {
  MetalDialect dialect(target.max_threads_per_block);
  const c::KernelSources sources = c::emit_kernels(kernels, dialect);
  return {fmt::format("{}{}{}", kPrologue, dialect.definitions(), sources.text), std::move(dialect.interfaces)};
}

}  // namespace treadle
