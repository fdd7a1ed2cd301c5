// CUDA C as a dialect of the shared emitter.

#include "codegen/cuda/emit.h"

#include <algorithm>
#include <cmath>

#include "codegen/c/kernel.h"
#include "codegen/cuda/helpers.h"
#include "codegen/cuda/instructions.h"
#include "codegen/cuda/kernel_ends.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/print_format.h"

namespace treadle {
namespace {

using c::call_to;
using c::cast_to;
using c::Code;

constexpr int kAllocationAlignment = 16;
constexpr size_t kLongestLaneList = 60;

constexpr std::string_view kBuiltIns =
    "threadIdx blockIdx blockDim gridDim warpSize printf min max fabs fabsf rint rintf STD NOMINMAX THROWBADALLOC "
    "float2 float4 double2 int2 int4 uint2 uint4 longlong2 ulonglong2 alloca assert offsetof va_arg va_copy va_end "
    "va_start";

bool is_narrow_float(DataType type) { return type.is_float() && type.bits <= 16; }

/// What `value` shifts by 16 bits with `shift`, or nothing.
Expr shifted_by_half(const Expr& value, BinaryOp shift) {
  const auto* node = value.as<Binary>();
  return node && node->op == shift && is_constant(node->b, 16) ? node->a : Expr();
}

std::string launch_attributes(const Launch& launch, std::optional<int64_t> register_limit) {
  constexpr int64_t kRegistersOfProcessor = 1 << 16;
  constexpr int64_t kThreadsOfProcessor = 2048;
  Expr threads = int64(1);
  for (const ThreadIndex& index : launch.indices) {
    if (is_thread_axis(index.axis)) threads = threads * index.extent;
  }
  // With no bound, ptxas may use more registers than the largest block has. With no count of blocks, it ignores
  // `setmaxnreg`.
  const int64_t bound = std::clamp<int64_t>(as_int(threads).value_or(kMostBlockThreads), 1, kMostBlockThreads);
  const int64_t resident = register_limit ? std::min(kRegistersOfProcessor / *register_limit, kThreadsOfProcessor) : 0;
  const std::string blocks = fmt::format(
      ", {}", std::max<int64_t>(resident / std::max<int64_t>(bound, threads_in(ThreadGroup::warpgroup)), 1));
  return fmt::format("__launch_bounds__({}{}){}", bound,
                     calls(launch.body, Intrinsic::set_register_limit) ? blocks : "",
                     launch.cluster.empty() ? "" : fmt::format(" __cluster_dims__({})", join(launch.cluster)));
}

/// Whether one block may hand another data through ordinary loads and stores, and not only through TMA.
bool shares_plain_data(const Stmt& body) {
  bool reaches_peer = false;
  VarSet loaded;
  VarSet stored;
  const auto note = [&](const Buffer& buffer, VarSet& storage) {
    reaches_peer |= static_cast<bool>(buffer->peer);
    if (buffer->scope == Scope::global) storage.insert(buffer->data);
  };
  walk(
      body, [&](const Load& load) { note(load.buffer, loaded); },
      [&](const Store& store) { note(store.buffer, stored); },
      [&](const Call& call) {
        if (info(call.intrinsic).typing == Typing::listed) return;
        for (const Expr& operand : call.operands) {
          const auto* address = operand.as<AddressOf>();
          if (!address) continue;
          note(address->buffer, loaded);
          note(address->buffer, stored);
        }
      });
  return reaches_peer || std::ranges::any_of(stored, [&](const Var& data) { return loaded.contains(data); });
}

/// `x`, if the node is `1 + tanh(x)` in float32.
Expr argument_of_raised_tanh(const Binary& node) {
  if (node.op != BinaryOp::add || node.a.type() != kFloat32) return {};
  for (const auto& [one, other] : {std::tie(node.a, node.b), std::tie(node.b, node.a)}) {
    const auto* number = one.as<FloatImm>();
    const auto* call = other.as<Call>();
    if (number && number->value == 1 && call && call->intrinsic == Intrinsic::tanh) return call->operands[0];
  }
  return {};
}

class CudaDialect final : public c::Dialect {
 public:
  explicit CudaDialect(const Target& target)
      : helpers_(target.compute_capability()), context_{helpers_, target.compute_capability(), false} {}

  std::string prelude() const { return helpers_.text() + definitions(); }

 private:
  std::string_view language() const override { return "CUDA C"; }
  std::string_view helper_qualifiers() const override { return "__device__ inline "; }

  void reserve_names(c::Names& names) const override {
    names.reserve(kBuiltIns);
    names.reserve(cuda::kHelperNames);
    for (const auto prefix : {cuda::kCopyPrefix, cuda::kInstructionPrefix, cuda::kTensorMapPrefix})
      names.reserve_prefix(prefix);
    for (const IntrinsicInfo& row : all_intrinsics()) {
      if (row.is_lanewise()) names.reserve(fmt::format("{0} {0}f", row.name));
    }
    for (const std::string_view prefix : {"cuda", "CUDA", "CU_", "NV_"}) names.reserve_prefix(prefix);
  }

  std::string type_name(DataType type) override {
    if (type.is_scalar()) return helpers_.type(type);
    if (type.bits < 32) return type_name(held_as(type));
    if (type.is_float()) return fmt::format("{}{}", helpers_.type(type.element()), type.lanes);
    return fmt::format("{}{}{}", type.is_signed() ? "" : "u", type.bits == 32 ? "int" : "longlong", type.lanes);
  }

  using Dialect::literal;
  Code literal(const FloatImm& number) override {
    const auto [type, value] = number;
    if (std::isfinite(value)) return Dialect::literal(number);
    return reinterpret(type, uint_type(type.bits), {fmt::format("{:#x} /* {} */", float_to_bits(type, value), value)});
  }

  std::string_view suffix(DataType type) const override {
    if (!type.is_integer() || type.bits < 64) return Dialect::suffix(type);
    return type.is_signed() ? "LL" : "uLL";
  }

  std::optional<Code> convert(DataType to, DataType from, const Code& value) override {
    if (from == kFloat8E4M3) return call_to(helpers_.e4m3_to_half(), {value});
    if (is_narrow_float(from)) {
      ensure(to == kFloat32, "a narrow float is cast only to float32");
      return call_to(helpers_.to_float(from), {value});
    }
    if (!is_narrow_float(to)) return std::nullopt;
    ensure(from.bits <= 32, "wider numbers become narrow floats by way of float32");
    return call_to(helpers_.to_narrow(to, from.bits < 32 ? kInt32 : from), {value});
  }

  Code reinterpret(DataType to, DataType from, const Code& value) override {
    if (to == from) return value;
    if (is_narrow_float(from)) return reinterpret(to, uint_type(from.bits), c::postfix(value, ".bits"));
    if (is_narrow_float(to)) return call_to(helpers_.from_bits(to), {value});
    if (from == kFloat32) return call_to(to.is_signed() ? "__float_as_int" : "__float_as_uint", {value});
    if (to == kFloat32) return call_to(from.is_signed() ? "__int_as_float" : "__uint_as_float", {value});
    if (from == kFloat64) return reinterpret(to, kInt64, call_to("__double_as_longlong", {value}));
    if (to == kFloat64)
      return call_to("__longlong_as_double", {from.is_handle() ? cast_to("long long", value) : value});
    return cast_to(type_name(to), value);
  }

  std::optional<Code> operate(BinaryOp op, DataType type, const Code& a, const Code& b) override {
    if (op == BinaryOp::min || op == BinaryOp::max)
      return call_to(type.is_float() ? helpers_.extreme(op, type) : to_string(op), {a, b});
    if (is_narrow_float(type)) helpers_.narrow_operator(op, type);
    return std::nullopt;
  }

  std::optional<Code> in_one_step(const Binary& node, FunctionRef<Code(const Expr&)> code) override {
    const DataType type = node.a.type();
    if (type.is_vector()) return call_to(helpers_.pair_operator(node.op, type.element()), {code(node.a), code(node.b)});
    if (const Expr argument = argument_of_raised_tanh(node)) return call_to(helpers_.one_plus_tanh(), {code(argument)});
    const auto* masked = node.a.as<Binary>();
    if (type != kUInt32 || !masked || masked->op != BinaryOp::bit_and || !as_int(masked->b)) return std::nullopt;
    if (node.op == BinaryOp::bit_xor && as_int(node.b)) {
      return call_to(helpers_.mask_and_flip(), {code(masked->a), code(masked->b), code(node.b)});
    }
    const Expr raised = shifted_by_half(node.b, BinaryOp::shift_left);
    if (node.op != BinaryOp::bit_or || !is_constant(masked->b, 0xFFFF) || !raised) return std::nullopt;
    // Written as shifts, two joined halves would be taken apart again for each field that is read from them.
    const Expr low = shifted_by_half(masked->a, BinaryOp::shift_right);
    const Expr high = shifted_by_half(raised, BinaryOp::shift_right);
    return call_to("__byte_perm", {code(low ? low : masked->a),
                                   code(high ? high : raised),
                                   {fmt::format("0x{}{}", high ? "76" : "54", low ? "32" : "10")}});
  }

  Code intrinsic(const Call& call, const std::vector<Code>& operands) override {
    switch (call.intrinsic) {
      case Intrinsic::assume: return call_to("__builtin_assume", operands);
      case Intrinsic::cta_sync: return call_to("__syncthreads", {});
      case Intrinsic::warp_sync: return call_to("__syncwarp", {});
      case Intrinsic::thread_fence: return call_to("__threadfence", {});
      case Intrinsic::active_lanes: return call_to("__activemask", {});
      case Intrinsic::print: return print(call, operands);
      case Intrinsic::atomic_add: return call_to(helpers_.atomic_add(call.type), operands);
      case Intrinsic::atomic_cas: return call_to(helpers_.atomic_cas(call.type), operands);
      case Intrinsic::warp_shuffle: return shuffle("__shfl_sync", call.type, operands);
      case Intrinsic::warp_shuffle_up: return shuffle("__shfl_up_sync", call.type, operands);
      case Intrinsic::warp_shuffle_down: return shuffle("__shfl_down_sync", call.type, operands);
      case Intrinsic::warp_shuffle_xor: return shuffle("__shfl_xor_sync", call.type, operands);
      case Intrinsic::cluster_arrive: ++context_.cluster_arrivals; break;
      case Intrinsic::call_source: return call_source(call, operands);
      default: break;
    }
    if (const int bytes = copied_bytes(call.intrinsic); bytes > 0) {
      return call_to(helpers_.copy(bytes, type_name(uint_type(8).with_lanes(bytes))), operands);
    }
    const IntrinsicInfo& row = info(call.intrinsic);
    if (row.typing == Typing::listed) return cuda::emit_instruction(call, operands, context_);
    if (!row.is_lanewise()) throw ProgramError("`{}` cannot run on a GPU", row.name);
    if (row.typing == Typing::float_test) return call_to(row.name, operands);
    if (call.type.is_integer()) return integer_function(call.intrinsic, call.type, operands[0]);
    if (call.intrinsic == Intrinsic::sigmoid) return call_to(helpers_.sigmoid(call.type), operands);
    const std::string_view name = call.intrinsic == Intrinsic::abs     ? "fabs"
                                  : call.intrinsic == Intrinsic::round ? "rint"
                                                                       : row.name;
    return call_to(fmt::format("{}{}", name, call.type == kFloat32 ? "f" : ""), operands);
  }

  bool lacks(Intrinsic /*function*/, DataType /*type*/) const override { return false; }

  Code call_source(const Call& call, const std::vector<Code>& operands) {
    const std::string& name = text_operand(call, 0);
    if (!c::is_identifier(name)) throw ProgramError("{} is not the name of a C function", operands[0]);
    helpers_.paste(text_operand(call, 1));
    const Code result = call_to(name, {operands.begin() + 2, operands.end()});
    return call.type.is_void() ? result : cast_to(type_name(call.type), result);
  }

  static Code print(const Call& call, std::vector<Code> operands) {
    const PrintFormat format = PrintFormat::parse(call.operands[0].as<StringImm>()->value);
    for (size_t i = 0; i < format.conversions.size(); ++i) {
      if (format.conversions[i].letter == 'c') operands[i + 1] = cast_to("int", operands[i + 1]);
    }
    return call_to("printf", operands);
  }

  /// A narrow value travels as the `int` that C promotes it to.
  Code shuffle(std::string_view function, DataType type, std::vector<Code> operands) {
    if (type.bits >= 32) return call_to(function, operands);
    const DataType bits = is_narrow_float(type) ? uint_type(type.bits) : type;
    operands[1] = reinterpret(bits, type, operands[1]);
    return reinterpret(type, bits, cast_to(type_name(bits), call_to(function, operands)));
  }

  Code integer_function(Intrinsic function, DataType type, const Code& value) {
    const auto as_result = [&](const Code& code) { return type == kInt32 ? code : cast_to(type_name(type), code); };
    if (function == Intrinsic::abs) {
      if (type.is_unsigned()) return value;
      return as_result(call_to(helpers_.magnitude(type.bits == 64 ? type : kInt32), {value}));
    }
    const bool would_extend_sign = type.bits < 32 && type.is_signed();
    const Code count =
        call_to(fmt::format("__{}{}", function == Intrinsic::clz ? "clz" : "popc", type.bits == 64 ? "ll" : ""),
                {would_extend_sign ? cast_to(type_name(uint_type(type.bits)), value) : value});
    if (type.bits >= 32) return as_result(count);
    return function == Intrinsic::clz ? c::infix(count, "-", {std::to_string(32 - type.bits)}) : count;
  }

  Code vector(DataType type, const std::vector<Code>& lanes) override {
    ensure(type.bits >= 32, "narrow lanes have been packed into words");
    return {fmt::format("{}{{{}}}", type_name(type), c::listed(lanes, kLongestLaneList))};
  }

  Code store(const Store& store, const Code& element, const Code& value) override {
    const DataType type = store.value.type();
    const auto address_as = [&](DataType pointee) {
      return cast_to(type_name(pointee) + "*", c::prefix("&", element));
    };
    const bool streams = store.mode == StoreMode::streaming && store.buffer->scope == Scope::global;
    if (!streams) return Dialect::store(store, element, value);
    if (type.is_vector() || type.bits >= 32) return call_to("__stcs", {address_as(type), value});
    const DataType bits = uint_type(type.bits);
    return call_to("__stcs", {address_as(bits), reinterpret(bits, type, value)});
  }

  std::string parameter(const c::NamedParameter& parameter) {
    const auto& [var, buffer, name, is_written] = parameter;
    if (!buffer) return fmt::format("{} {}", type_name(var.type()), name);
    // NVRTC takes `__restrict__` to rule out other threads' writes too, and would keep a value across a barrier.
    const bool is_restricted = buffer->is_exclusive && !is_written;
    return fmt::format("{} {}{}", pointer_type(buffer->type, buffer->scope, is_written),
                       is_restricted ? "__restrict__ " : "", name);
  }

  c::Declaration allocation(const Buffer& buffer, const std::string& name) override {
    const int alignment = std::max(buffer->alignment, kAllocationAlignment);
    if (buffer->scope == Scope::shared_dynamic) {
      return {fmt::format("{0}* {1} = ({0}*){2}", type_name(buffer->type), name, helpers_.dynamic_shared(alignment))};
    }
    return {fmt::format("{}__align__({}) {}", buffer->scope == Scope::shared ? "__shared__ " : "", alignment,
                        array(buffer, name))};
  }

  bool unrolls_unasked() const override { return true; }

  Code thread_index(ThreadAxis axis) override { return {to_string(axis)}; }

  std::vector<Code> failure(const std::string& message) override {
    return {call_to("printf", {c::quoted("%s\n"), c::quoted(message)}), call_to("__trap", {})};
  }

  std::optional<std::pair<std::string, std::string>> compiled_apart() override {
    return std::pair("[&]() __attribute__((noinline)) {", "}();");
  }

  Code in_peer(const Code& pointer, const Code& rank) override { return call_to(helpers_.in_peer(), {pointer, rank}); }

  c::Opening begin_kernel(const std::string& name, const std::vector<c::NamedParameter>& parameters,
                          const Launch& launch, c::Names& /*names*/) override {
    context_.ends = cuda::ends_of(launch);
    context_.cluster_arrivals = 0;
    context_.orders_cluster = !launch.cluster.empty() && shares_plain_data(launch.body);
    c::Opening opening{fmt::format(R"(extern "C" __global__ void {} {})",
                                   launch_attributes(launch, context_.ends.register_limit), name)};
    for (const c::NamedParameter& each : parameters) opening.parameters.push_back(parameter(each));
    int64_t maps = 0;
    walk(launch.body, [&](const Call& call) {
      if (call.intrinsic != Intrinsic::tensor_map_parameter) return;
      while (maps <= constant_operand(call, 1)) {
        opening.parameters.push_back(
            fmt::format("const __grid_constant__ {} {}{}", helpers_.tensor_map_type(), cuda::kTensorMapPrefix, maps++));
      }
    });
    return opening;
  }

  cuda::Helpers helpers_;
  cuda::InstructionContext context_;
};

}  // namespace

CudaSource emit_cuda(const std::vector<Function>& kernels, const Target& target) {
  CudaDialect dialect(target);
  c::KernelSources sources = c::emit_kernels(kernels, dialect);
  return {dialect.prelude() + sources.text, std::move(sources.names)};
}

}  // namespace treadle
