// The fields of each stored record, in their order in the file. A record that gains a field stops this from compiling:
// then raise `kFormatVersion`, and transfer the new field only if `io.version` is at least that.

#pragma once

#include "runtime/function.h"

namespace treadle::runtime::stored {

inline constexpr uint32_t kFormatVersion = 1;

// Enumerators are stored by number, so new ones go at the end.
static_assert(static_cast<int>(Formula::Op::wrap) == 21 && static_cast<int>(TypeKind::finite_float) == 7 &&
              static_cast<int>(Binding::Source::offset) == 2);
// So are the kinds of a variant.
static_assert(
    std::same_as<Step::variant,
                 std::variant<LaunchStep, AssignStep, WorkspaceStep, LoopStep, BranchStep, AssertStep, CallStep>> &&
    std::same_as<CallStep::Argument, std::variant<CallStep::Number, std::string, CallStep::Tensor>> &&
    std::same_as<Code, std::variant<std::monostate, CpuCode, CudaCode, OpenClSource, VulkanCode>>);

template <class T, class Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

void transfer(auto& io, Is<DataType> auto& record) {
  auto& [kind, bits, lanes] = record;
  io(kind, bits, lanes);
}

void transfer(auto& io, Is<Formula::Token> auto& record) {
  auto& [op, operand] = record;
  io(op, operand);
}

void transfer(auto& io, Is<Formula> auto& record) {
  auto& [tokens, text] = record;
  io(tokens, text);
}

// Signatures

void transfer(auto& io, Is<ParameterSpec> auto& record) {
  auto& [name, type, is_tensor, is_written, shape, strides, offset, alignment] = record;
  io(name, type, is_tensor, is_written, shape, strides, offset, alignment);
}

void transfer(auto& io, Is<Binding> auto& record) {
  auto& [name, type, slot, parameter, source, axis, scale, rest] = record;
  io(name, type, slot, parameter, source, axis, scale, rest);
}

void transfer(auto& io, Is<Signature> auto& record) {
  auto& [name, parameters, bindings, in_place] = record;
  io(name, parameters, bindings, in_place);
}

// Plans

void transfer(auto& io, Is<TensorMapSpec> auto& record) {
  auto& [name, type, storage, byte_offset, extents, strides, box, steps, swizzle, l2_promotion, fills_nan] = record;
  io(name, type, storage, byte_offset, extents, strides, box, steps, swizzle, l2_promotion, fills_nan);
}

void transfer(auto& io, Is<LaunchStep> auto& record) {
  auto& [kernel, arguments, grid, block, dynamic_shared_bytes, result, tensor_maps, cluster, is_cooperative] = record;
  io(kernel, arguments, grid, block, dynamic_shared_bytes, result, tensor_maps, cluster, is_cooperative);
}

void transfer(auto& io, Is<AssignStep> auto& record) {
  auto& [slot, value] = record;
  io(slot, value);
}

void transfer(auto& io, Is<WorkspaceStep> auto& record) {
  auto& [name, slot, bytes, body, is_lent] = record;
  io(name, slot, bytes, body, is_lent);
}

void transfer(auto& io, Is<LoopStep> auto& record) {
  auto& [counter, extent, body] = record;
  io(counter, extent, body);
}

void transfer(auto& io, Is<BranchStep> auto& record) {
  auto& [condition, then, otherwise] = record;
  io(condition, then, otherwise);
}

void transfer(auto& io, Is<AssertStep> auto& record) {
  auto& [condition, message] = record;
  io(condition, message);
}

void transfer(auto& io, Is<CallStep::Number> auto& record) {
  auto& [type, bits] = record;
  io(type, bits);
}

void transfer(auto& io, Is<CallStep::Tensor> auto& record) {
  auto& [type, storage, byte_offset, shape, strides] = record;
  io(type, storage, byte_offset, shape, strides);
}

void transfer(auto& io, Is<CallStep> auto& record) {
  auto& [name, arguments, result_type, result] = record;
  io(name, arguments, result_type, result);
}

void transfer(auto& io, const Step& step) { io(static_cast<const Step::variant&>(step)); }
void transfer(auto& io, Step& step) { io(static_cast<Step::variant&>(step)); }

void transfer(auto& io, Is<Plan> auto& record) {
  auto& [slots, requirement, steps] = record;
  io(slots, requirement, steps);
}

// Code

void transfer(auto& io, Is<CpuCode::Import> auto& record) {
  auto& [name, offset] = record;
  io(name, offset);
}

void transfer(auto& io, Is<CpuCode::Entry> auto& record) {
  auto& [offset, failures] = record;
  io(offset, failures);
}

void transfer(auto& io, Is<CpuCode> auto& record) {
  auto& [machine, features, image, imports, entries] = record;
  io(machine, features, image, imports, entries);
}

void transfer(auto& io, Is<CudaCode> auto& record) {
  auto& [image, names] = record;
  io(image, names);
}

void transfer(auto& io, Is<OpenClSource::Argument> auto& record) {
  auto& [bytes, is_buffer] = record;
  io(bytes, is_buffer);
}

void transfer(auto& io, Is<OpenClSource::Entry> auto& record) {
  auto& [name, arguments, offset_bytes, has_dynamic_shared] = record;
  io(name, arguments, offset_bytes, has_dynamic_shared);
}

void transfer(auto& io, Is<OpenClSource> auto& record) {
  auto& [text, entries] = record;
  io(text, entries);
}

void transfer(auto& io, Is<vulkan::Shader::Parameter> auto& record) {
  auto& [name, type, is_buffer, offset] = record;
  io(name, type, is_buffer, offset);
}

void transfer(auto& io, Is<vulkan::Shader::Message> auto& record) {
  auto& [text, values] = record;
  io(text, values);
}

void transfer(auto& io, Is<vulkan::Shader> auto& record) {
  auto& [name, code, parameters, argument_bytes, static_shared_bytes, messages] = record;
  io(name, code, parameters, argument_bytes, static_shared_bytes, messages);
}

/// The rest of a program is made from these, or is only for the process that compiled it.
void transfer(auto& io, Is<Program> auto& program) { io(program.plan, program.code, program.source); }

}  // namespace treadle::runtime::stored
