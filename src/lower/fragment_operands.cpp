// Shows the other passes what the older tensor-core calls touch, since those may take a buffer's bare `data`.
//
//   block C_init:                                         block C_init:
//     c = match_buffer(C[i : i + 16, j : j + 16])    =>     c = match_buffer(C[i : i + 16, j : j + 16])
//     tvm_fill_fragment(c.data, 16, 16, 16, ...)            sblock_attr({"operand_uses": ["w"]})
//                                                           tvm_fill_fragment(c.data, 16, 16, 16, ...)
//
// `describe_fragment_blocks` gives a block that TVM has tensorized the record that our own `tensorize` leaves
// (arith/operands.h), without which its temporaries could not shrink. Once matches are gone, `address_fragments` turns
// each `data` into the address of a first element.

#include <algorithm>

#include "arith/operands.h"
#include "ir/calls.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/warp_calls.h"
#include "lower/passes.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// The storage that a pointer leads into, or nothing.
Var storage_of(const Expr& operand) {
  if (const auto* address = operand.as<AddressOf>()) return address->buffer->data;
  return operand.type().is_handle() ? Var::from(operand) : Var();
}

/// How many elements of `tile` a call that only writes it gives new values.
Wide elements_written(const Call& call, const Buffer& tile) {
  const auto size = [&](size_t position) -> Wide { return static_cast<int32_t>(constant_operand(call, position)); };
  const int lanes = tile->scope == Scope::warp ? kWarpLanes : 1;
  switch (call.intrinsic) {
    case Intrinsic::wmma_mma: return 0;  // it does not say its shape
    case Intrinsic::warp_ldmatrix: return lanes * size(1) * 4 / tile->type.bytes();
    case Intrinsic::warp_mma_fill: return lanes * size(0);
    case Intrinsic::warp_mma_store: return size(0) * size(1);
    default: return size(tile->scope == Scope::wmma_b ? 3 : 1) * size(tile->scope == Scope::wmma_a ? 3 : 2);
  }
}

bool overwrites(const Call& call, const Buffer& tile) {
  Expr size = int64(1);
  for (const Expr& extent : tile->shape) size = size * cast(kInt64, extent);
  return as_int(size) && elements_written(call, tile) >= *as_int(size);
}

/// Notes what `stmt` does to each match. False unless it only makes warp calls, and only on those.
bool find_uses(const Stmt& stmt, const std::vector<Match>& matches, std::vector<std::optional<OperandUse>>& uses) {
  const auto look_into = [&](const Stmt& part) {
    return with_stack_room([&] { return find_uses(part, matches, uses); });
  };
  if (const auto* seq = stmt.as<Seq>()) return std::ranges::all_of(seq->body, look_into);
  if (const auto* loop = stmt.as<For>()) {
    return loop->is_launched() && loop->axis == ThreadAxis::thread_x && look_into(loop->body);
  }
  const auto* call = stmt.as<Evaluate>() ? stmt.as<Evaluate>()->value.as<Call>() : nullptr;
  if (!call || !is_warp_call(call->intrinsic)) return false;
  for (size_t position = 0; position < call->operands.size(); ++position) {
    const Expr& operand = call->operands[position];
    const Role role = info(call->intrinsic).operand(position)->role;
    if (role < Role::points) {
      if (operand.effect() != Effect::none) return false;
      continue;
    }
    const auto found =
        std::ranges::find(matches, storage_of(operand), [](const Match& alias) { return alias.buffer->data; });
    if (found == matches.end()) return false;
    const bool is_write = role == Role::writes && overwrites(*call, found->buffer);
    const OperandUse use = role == Role::reads ? OperandUse::read : is_write ? OperandUse::write : OperandUse::update;
    std::optional<OperandUse>& known = uses[found - matches.begin()];
    known = known.value_or(use) == use ? use : OperandUse::update;
  }
  return true;
}

}  // namespace

Function describe_fragment_blocks(const Function& function, const Target& /*target*/) {
  Function result = function;
  result.body = rewrite(function.body, [](const Block& block) -> std::optional<Stmt> {
    if (block.matches.empty() || block.init || !operand_uses(block).empty()) return std::nullopt;
    std::vector<std::optional<OperandUse>> found(block.matches.size());
    if (!find_uses(block.body, block.matches, found)) return std::nullopt;
    std::vector<OperandUse> uses(found.size());
    std::ranges::transform(found, uses.begin(), [](const auto& use) { return use.value_or(OperandUse::read); });
    Block described = block;
    set_operand_uses(described, uses);
    return described;
  });
  return result;
}

Function address_fragments(const Function& function, const Target& /*target*/) {
  VarMap<Buffer> owners;
  for (const Parameter& parameter : function.parameters) {
    if (parameter.buffer) owners[parameter.var] = parameter.buffer;
  }
  walk(function.body, [&](const Allocate& allocate) { owners[allocate.buffer->data] = allocate.buffer; });
  Function result = function;
  result.body = rewrite(function.body, [&](const Call& call) -> std::optional<Expr> {
    if (!is_warp_call(call.intrinsic)) return std::nullopt;
    Call addressed = call;
    for (Expr& operand : addressed.operands) {
      const Var storage = Var::from(operand);
      if (!storage || !storage.type().is_handle()) continue;
      const auto owner = owners.find(storage);
      if (owner == owners.end() || owner->second->offset) {
        throw ProgramError("`{}` cannot tell where `{}` points", call.intrinsic, storage)
            .help("pass an address, such as `A.ptr_to([0])`");
      }
      operand = AddressOf{owner->second, std::vector(owner->second.rank(), constant(kInt32, 0))};
    }
    return addressed;
  });
  return result;
}

}  // namespace treadle
