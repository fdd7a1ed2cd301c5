// GLSL as a dialect of the shared emitter: memory, threads, and what a shader shares with the runtime.

#include "codegen/vulkan/emit.h"

#include <algorithm>

#include "codegen/c/kernel.h"
#include "codegen/vulkan/drivers.h"
#include "codegen/vulkan/pointers.h"
#include "codegen/vulkan/values.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle::vulkan {
namespace {

using c::call_to;
using c::Code;
using runtime::vulkan::Constant;
using runtime::vulkan::Shader;

std::string specialization(Constant id, std::string_view declaration) {
  return fmt::format("layout(constant_id = {}) const {};\n", static_cast<int>(id), declaration);
}

std::string block_size(const Launch& launch) {
  std::vector<std::string> sizes;
  for (const ThreadIndex& index : launch.indices) {
    if (!is_thread_axis(index.axis)) continue;
    const int axis = static_cast<int>(index.axis) % 3;
    const std::optional<int64_t> size = as_int(index.extent);
    sizes.push_back(
        size ? fmt::format("local_size_{} = {}", "xyz"[axis], std::max<int64_t>(*size, 1))
             : fmt::format("local_size_{}_id = {}", "xyz"[axis], static_cast<int>(Constant::block_x) + axis));
  }
  return fmt::format("layout({}) in;\n", sizes.empty() ? "local_size_x = 1" : join(sizes));
}

class GlslDialect final : public GlslValues {
 public:
  GlslDialect(const Function& kernel, const Target& target) : kernel_(kernel), target_(target) {}

  GlslSource emit(bool is_for_lavapipe) && {
    Function plain = remove_pointers(kernel_, target_);
    Launch launch = *plain.body.as<Launch>();
    launch.body = cut_chains(pin_float_arithmetic(launch.body));
    if (is_for_lavapipe) launch.body = limit_unrolling(launch.body);
    guards_loops_ = is_for_lavapipe && may_loop_long(launch.body);
    if (guards_loops_) launch.body = sequence({launch.body, check_of_loops()});
    plain.body = launch;
    const std::string main = c::emit_kernels({plain}, *this).text;
    result_.text = fmt::format("{}\n{}\n{}{}", directives(), layout_, definitions(), main);
    return std::move(result_);
  }

 private:
  struct Binding {
    int number;
    std::string qualifiers;
  };

  /// Once the driver has cut one loop short, it lets no other go round twice.
  Stmt check_of_loops() {
    define_function("bool loops_still_run()", R"(uint laps = 0u;
  while (laps <= min(gl_NumWorkGroups.x, 1u)) ++laps;
  return laps == 2u;)");
    return Assert{Call{kBool, Intrinsic::call_extern, {StringImm{"loops_still_run"}}},
                  fmt::format("lavapipe stops a thread's loops after 65535 iterations in all, and `{}` needs more",
                              kernel_.name)};
  }

  void reserve_names(c::Names& names) const override {
    GlslValues::reserve_names(names);
    names.reserve("Arguments Log shared_bytes first_message log_failure log_size log_words");
    for (const std::string_view prefix : {"Buffer_", "print_", "subgroup"}) names.reserve_prefix(prefix);
  }

  /// What a buffer's elements are declared as.
  std::string cell_name(const Buffer& buffer) {
    if (!is_narrow_in_memory(buffer)) return type_name(buffer->type);
    const int bits = buffer->type.bits;
    require(has_arithmetic(buffer->type) ? fmt::format("shader_explicit_arithmetic_types_int{}", bits)
                                         : fmt::format("shader_{}bit_storage", bits));
    return fmt::format("{}_t", buffer->type);
  }

  static bool is_narrow_in_memory(const Buffer& buffer) {
    return buffer->type.bits < 32 && buffer->scope != Scope::local;
  }
  bool has_arithmetic(DataType narrow) const { return narrow.bits == 8 ? target_.has_int8 : target_.has_int16; }

  Code load(const Load& load, const Code& element) override {
    if (!is_narrow_in_memory(load.buffer)) return element;
    return cast(kInt32, needs_detour(load.buffer->type) ? cast(kUInt32, element) : element);
  }

  Code store(const Store& store, const Code& element, const Code& value) override {
    if (!is_narrow_in_memory(store.buffer)) return Dialect::store(store, element, value);
    const Code whole = needs_detour(store.buffer->type) ? cast(kUInt32, value) : value;
    return Dialect::store(store, element, call_to(cell_name(store.buffer), {whole}));
  }

  /// To change width and sign at once counts as narrow arithmetic.
  bool needs_detour(DataType narrow) const { return narrow.is_unsigned() && !has_arithmetic(narrow); }

  Code address(const Code& element) override { return element; }

  Code intrinsic(const Call& call, const std::vector<Code>& operands) override {
    switch (call.intrinsic) {
      case Intrinsic::cta_sync: return {shares_buffers_ ? "groupMemoryBarrier(); barrier()" : "barrier()"};
      case Intrinsic::thread_fence: return call_to("memoryBarrier", {});
      case Intrinsic::atomic_add: return atomic("atomicAdd", call.type, operands);
      case Intrinsic::atomic_cas: return atomic("atomicCompSwap", call.type, operands);
      case Intrinsic::print: return print(call, operands);
      default: return GlslValues::intrinsic(call, operands);
    }
  }

  Code atomic(std::string_view function, DataType type, const std::vector<Code>& operands) {
    if (type.is_float() || type.bits == 64) require(type.is_float() ? "shader_atomic_float" : "shader_atomic_int64");
    return call_to(function, operands);
  }

  /// Returns the number by which the runtime knows the message.
  std::string add_message(Shader::Message message) {
    Shader& shader = result_.shader;
    if (shader.messages.empty()) {
      layout_ += specialization(Constant::first_message, "uint first_message = 1");
      layout_ +=
          fmt::format("layout(binding = {}) buffer Log {{ uint log_failure; uint log_size; uint log_words[]; }};\n",
                      shader.log_binding());
    }
    shader.messages.push_back(std::move(message));
    return fmt::format("first_message + {}u", shader.messages.size() - 1);
  }

  Code print(const Call& call, const std::vector<Code>& operands) {
    Shader::Message message{text_operand(call, 0)};
    std::vector<std::string> parameters;
    std::vector<Code> words(1);
    for (const Expr& value : std::span(call.operands).subspan(1)) {
      const DataType type = message.values.emplace_back(value.type());
      const Code name{fmt::format("value_{}", parameters.size())};
      parameters.push_back(fmt::format("{} {}", type_name(type), name));
      if (type.bits == 32) {
        words.push_back(reinterpret(kUInt32, type, name));
      } else {
        const Code halves =
            type.is_float() ? call_to("unpackDouble2x32", {name}) : call_to("unpackUint2x32", {cast(kUInt64, name)});
        words.insert(words.end(), {lane(halves, 0), lane(halves, 1)});
      }
    }
    const std::string function = fmt::format("print_{}", result_.shader.messages.size());
    words.front() = {add_message(std::move(message))};
    std::string body =
        fmt::format("uint at = atomicAdd(log_size, {0}u);\n  if (at > log_words.length() - {0}) return;", words.size());
    for (size_t i = 0; i < words.size(); ++i) body += fmt::format("\n  log_words[at + {}] = {};", i, words[i]);
    define_function(fmt::format("void {}({})", function, join(parameters)), body);
    return call_to(function, {operands.begin() + 1, operands.end()});
  }

  // The thread goes on where it must still meet the others at a barrier.
  std::vector<Code> failure(const std::string& message) override {
    std::vector<Code> steps{{fmt::format("log_failure = {}", add_message({message}))}};
    if (!calls(kernel_.body, Intrinsic::cta_sync)) steps.push_back({"return"});
    return steps;
  }

  std::string_view unroll_hint() override {
    require("control_flow_attributes");
    return "[[unroll]]";
  }

  Code thread_index(ThreadAxis axis) override {
    return {fmt::format("int({}.{})", is_block_axis(axis) ? "gl_WorkGroupID" : "gl_LocalInvocationID",
                        "xyz"[static_cast<int>(axis) % 3])};
  }

  c::Declaration allocation(const Buffer& buffer, const std::string& name) override {
    if (buffer->scope == Scope::local) return {array(buffer, name)};
    std::string count = fmt::format("shared_bytes / {}", buffer->type.bytes());
    if (buffer->scope == Scope::shared_dynamic) {
      layout_ += specialization(Constant::shared_bytes, "int shared_bytes = 16");
    } else {
      const int64_t cells = as_int(buffer->shape[0]).value_or(1);
      result_.shader.static_shared_bytes += cells * buffer->type.bytes();
      count = std::to_string(cells);
    }
    layout_ += fmt::format("shared {} {}[{}];\n", cell_name(buffer), name, count);
    return {};
  }

  c::Declaration view(const Buffer& buffer, bool /*is_written*/, const std::string& name, const Code& /*storage*/,
                      const std::optional<Code>& /*offset*/) override {
    declare_block(buffer, name);
    return {};
  }

  void declare_block(const Buffer& buffer, const std::string& name) {
    const auto& [number, qualifiers] = bindings_.at(buffer->data);
    layout_ += fmt::format("layout(binding = {}) {}buffer Buffer_{} {{ {} {}[]; }};\n", number, qualifiers, blocks_++,
                           cell_name(buffer), name);
  }

  c::Opening begin_kernel(const std::string& name, const std::vector<c::NamedParameter>& parameters,
                          const Launch& launch, c::Names& /*names*/) override {
    result_.shader.name = name;
    layout_ += block_size(launch);
    declare_arguments(parameters);

    const StorageUse use = storage_use(launch.body);
    VarSet viewed;
    walk(launch.body, [&](const View& view) { viewed.insert(view.buffer->data); });
    const bool orders_threads = calls(launch.body, Intrinsic::cta_sync) || calls(launch.body, Intrinsic::thread_fence);
    for (const auto& [data, buffer, buffer_name, is_written] : parameters) {
      if (!buffer) continue;
      // A thread may read what another one wrote, or write over it.
      const bool is_shared = orders_threads && (is_written || !buffer->is_exclusive);
      const bool is_coherent = is_shared && (use.read.contains(data) || !buffer->is_exclusive);
      const bool is_aliased = !buffer->is_exclusive || (is_written && viewed.contains(data));
      shares_buffers_ |= is_shared && (is_coherent || writes_twice(launch.body, data));
      const int number = static_cast<int>(bindings_.size());
      bindings_[data] = {number, fmt::format("{}{}", is_written ? "" : "readonly ",
                                             is_coherent  ? "coherent "
                                             : is_aliased ? ""
                                                          : "restrict ")};
      if (is_aliased) result_.aliased.push_back(number);
      declare_block(buffer, buffer_name);
    }
    c::Opening opening{fmt::format("// {}\nvoid main", name)};
    // The lanes that fill lavapipe's last vector load zeros, and would use up the iterations of all.
    if (guards_loops_) {
      require("shader_subgroup_ballot", "KHR");
      opening.statements = {"if (!subgroupBallotBitExtract(subgroupBallot(true), gl_SubgroupInvocationID)) return"};
    }
    return opening;
  }

  /// Whether a barrier may come between two stores to `data`.
  static bool writes_twice(const Stmt& body, const Var& data) {
    const auto writes = [&](const Stmt& stmt) { return storage_use(stmt).written.contains(data); };
    const auto waits = [](const Stmt& stmt) { return calls(stmt, Intrinsic::cta_sync); };
    bool has_written = false;
    bool found = false;
    walk(
        body, [&](const Store& store) { has_written |= store.buffer->data == data; },
        [&](const Call& call) { found |= has_written && call.intrinsic == Intrinsic::cta_sync; },
        [&](const For& loop) { found |= writes(loop.body) && waits(loop.body); },
        [&](const While& loop) { found |= writes(loop.body) && waits(loop.body); });
    return found;
  }

  /// Each of the original parameters has one scalar: itself, or its start.
  void declare_arguments(const std::vector<c::NamedParameter>& parameters) {
    Shader& shader = result_.shader;
    std::string members;
    for (const c::NamedParameter& scalar : parameters) {
      if (scalar.buffer) continue;
      const auto& [var, buffer] = kernel_.parameters[shader.parameters.size()];
      const int bytes = std::max(scalar.var.type().bytes(), 4);
      const int offset = (shader.argument_bytes + bytes - 1) / bytes * bytes;
      shader.parameters.push_back(
          {buffer ? buffer->name : var.name(), buffer ? buffer->type : var.type(), static_cast<bool>(buffer), offset});
      shader.argument_bytes = offset + bytes;
      const bool is_unused = scalar.var.type() == kInt64 && !target_.has_int64;
      members += fmt::format("  {} {};\n", is_unused ? "uvec2" : type_name(scalar.var.type()), scalar.name);
    }
    bool rounds_to_half = false;
    walk(kernel_.body, [&](const Cast& cast) { rounds_to_half |= cast.type == kFloat16; });
    if (rounds_to_half) {
      members += "  int opaque_zero;\n";
      shader.argument_bytes += 4;
    }
    if (members.empty()) return;
    const std::string kind = shader.pushes_arguments()
                                 ? "layout(push_constant) uniform"
                                 : fmt::format("layout(binding = {}) readonly buffer", shader.buffer_count());
    layout_ += fmt::format("{} Arguments {{\n{}}};\n", kind, members);
  }

  const Function& kernel_;
  const Target& target_;
  GlslSource result_;
  std::string layout_;  // the declarations outside every function
  VarMap<Binding> bindings_;
  int blocks_ = 0;
  bool guards_loops_ = false;
  bool shares_buffers_ = false;  // a barrier orders global memory too
};

}  // namespace

GlslSource emit_glsl(const Function& kernel, const Target& target, bool is_for_lavapipe) {
  return GlslDialect(kernel, target).emit(is_for_lavapipe);
}

}  // namespace treadle::vulkan
