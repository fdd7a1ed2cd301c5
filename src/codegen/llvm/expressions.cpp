#include "codegen/llvm/expressions.h"

#include <llvm/IR/MDBuilder.h>

#include <numeric>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "runtime/cpu_symbols.h"
#include "support/stack.h"

namespace treadle::cpu {
namespace {

/// No operation traps here, so only memory and outside calls need a branch to guard them.
bool needs_branch(const Select& select) {
  return select.is_lazy && std::max(select.then.effect(), select.otherwise.effect()) != Effect::none;
}

/// The operands are a format, and values of 64 bits.
Value* emit_print(Builder& builder, Values operands) {
  const Values values = operands.drop_front();
  Value* const slots = builder.stack_slot(llvm::ArrayType::get(builder.getInt64Ty(), values.size()));
  for (size_t i = 0; i < values.size(); ++i) {
    builder.CreateStore(values[i], builder.CreateConstGEP1_64(builder.getInt64Ty(), slots, i));
  }
  return builder.call_outside("treadle_print", builder.getVoidTy(),
                              {operands.front(), slots, builder.getInt64(values.size())});
}

}  // namespace

ExprEmitter::ExprEmitter(Builder& builder, const Function& kernel)
    : builder_(builder),
      analyzer_(kernel, Arithmetic::values),
      alias_domain_(llvm::MDBuilder(builder.getContext()).createAnonymousAliasScopeDomain()) {}

void ExprEmitter::begin_statement() {
  for (const void* node : emitted_order_) emitted_.erase(node);
  emitted_order_.clear();
}

Value* ExprEmitter::operator()(const Expr& expr) {
  if (const auto known = emitted_.find(expr.address()); known != emitted_.end()) return known->second;
  Value* const value = with_stack_room([&] {
    const SiteScope here(expr.site());
    return emit(expr);
  });
  emitted_.emplace(expr.address(), value);
  emitted_order_.push_back(expr.address());
  return value;
}

Value* ExprEmitter::wide(const Expr& expr) {
  return emit_cast(builder_, expr.type(), kInt64.with_lanes(expr.type().lanes), (*this)(expr));
}

std::vector<Value*> ExprEmitter::emit_all(std::span<const Expr> exprs) {
  std::vector<Value*> values;
  for (const Expr& expr : exprs) values.push_back((*this)(expr));
  return values;
}

Value* ExprEmitter::emit(const Expr& expr) {
  const DataType type = expr.type();
  llvm::Type* const result = builder_.type_of(type);
  ExprEmitter& value_of = *this;
  return match(
      expr, [&](const IntImm& node) -> Value* { return llvm::ConstantInt::get(result, node.value, type.is_signed()); },
      [&](const FloatImm& node) -> Value* {
        return builder_.CreateBitCast(builder_.getIntN(type.bits, float_to_bits(type, node.value)), result);
      },
      [&](const StringImm& node) -> Value* { return builder_.CreateGlobalString(node.value); },
      [&](const Variable& /*node*/) {
        const auto known = variables_.find(Var::from(expr));
        ensure(known != variables_.end(), "a kernel has no free variables");
        return known->second;
      },
      [&](const Cast& node) { return emit_cast(builder_, node.value.type(), type, value_of(node.value)); },
      [&](const Reinterpret& node) {
        Value* value = value_of(node.value);
        if (node.value.type().is_handle()) value = builder_.CreatePtrToInt(value, builder_.getInt64Ty());
        if (!type.is_handle()) return builder_.CreateBitCast(value, result);
        return builder_.CreateIntToPtr(builder_.CreateBitCast(value, builder_.getInt64Ty()), result);
      },
      [&](const Binary& node) {
        Value* const a = value_of(node.a);
        return emit_binary(builder_, node.op, node.a.type(), a, value_of(node.b));
      },
      [&](const Not& node) { return builder_.CreateNot(value_of(node.value)); },
      [&](const Select& node) { return emit_select(node); },
      [&](const Load& node) { return emit_load(builder_, access(node.buffer, node.indices[0], node.mask, false)); },
      [&](const AddressOf& node) { return address(node.buffer, node.indices[0]); },
      [&](const Ramp& node) {
        Value* const base = builder_.CreateVectorSplat(node.lanes, value_of(node.base));
        return builder_.CreateAdd(base, ramp_steps(node));
      },
      [&](const Broadcast& node) { return builder_.CreateVectorSplat(node.lanes, value_of(node.value)); },
      [&](const Shuffle& node) { return emit_shuffle(builder_, emit_all(node.vectors), node.lanes); },
      [&](const Call& node) { return emit_call(node); });
}

Value* ExprEmitter::emit_select(const Select& select) {
  Value* const condition = (*this)(select.condition);
  if (!needs_branch(select)) {
    Value* const then = (*this)(select.then);
    return builder_.CreateSelect(condition, then, (*this)(select.otherwise));
  }
  ensure(select.condition.type().is_scalar(), "a lazy select has a scalar condition");
  emit_shared_work(select);
  return builder_.choose(
      condition, [&] { return emit_apart(select.then); }, [&] { return emit_apart(select.otherwise); });
}

Value* ExprEmitter::emit_apart(const Expr& expr) {
  const size_t outside = emitted_order_.size();
  Value* const value = (*this)(expr);
  for (; emitted_order_.size() > outside; emitted_order_.pop_back()) emitted_.erase(emitted_order_.back());
  return value;
}

// Emits what both sides are sure to evaluate ahead of the branch. Otherwise a chain of selects would double at each
// link.
void ExprEmitter::emit_shared_work(const Select& select) {
  const auto sure_nodes = [&](const Expr& side, FunctionRef<bool(const Expr&)> is_end) {
    std::unordered_set<const void*> seen;
    for (std::vector<const Expr*> pending = {&side}; !pending.empty();) {
      const Expr& expr = *pending.back();
      pending.pop_back();
      if (emitted_.contains(expr.address()) || !seen.insert(expr.address()).second || is_end(expr)) continue;
      if (const auto* inner = expr.as<Select>(); inner && needs_branch(*inner)) {
        pending.push_back(&inner->condition);
      } else {
        for_each_operand(expr, [&](const Expr& operand) { pending.push_back(&operand); });
      }
    }
    return seen;
  };
  const auto in_then = sure_nodes(select.then, [](const Expr& /*expr*/) { return false; });
  sure_nodes(select.otherwise, [&](const Expr& expr) {
    return in_then.contains(expr.address()) && expr.effect() != Effect::writes && (*this)(expr) != nullptr;
  });
}

Value* ExprEmitter::emit_call(const Call& call) {
  if (info(call.intrinsic).is_lanewise()) {
    return emit_lanewise(builder_, call.intrinsic, call.operands[0].type(), emit_all(call.operands));
  }
  switch (call.intrinsic) {
    case Intrinsic::assume: return nullptr;  // LLVM would turn a false one into a crash
    case Intrinsic::prefetch: {
      Value* const pointer = (*this)(call.operands[0]);
      // For reading, into the second cache, of data.
      return builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {pointer->getType()},
                                      {pointer, builder_.getInt32(0), builder_.getInt32(2), builder_.getInt32(1)});
    }
    case Intrinsic::print: return emit_print(builder_, emit_all(call.operands));
    case Intrinsic::call_extern:
    case Intrinsic::call_pure_extern: return emit_extern_call(call);
    default:
      if (info(call.intrinsic).runs_on == RunsOn::gpu) throw ProgramError("`{}` runs only on a GPU", call.intrinsic);
      throw ProgramError("`{}` is not supported yet", call.intrinsic).help("`call_extern` calls a C function");
  }
}

Value* ExprEmitter::emit_extern_call(const Call& call) {
  const std::string& name = call.operands[0].as<StringImm>()->value;
  if (!runtime::find_function(name)) {
    throw ProgramError("no C function named `{}` is loaded in this process", name)
        .help("load its library before compiling, with `ctypes.CDLL(path, ctypes.RTLD_GLOBAL)`");
  }
  std::vector<Value*> arguments;
  for (const Expr& operand : std::span(call.operands).subspan(1)) {
    const DataType type = operand.type();
    if (type.is_void()) throw ProgramError("`{}` has no value to pass to `{}`", operand, name);
    const bool is_promoted = type.is_scalar() && !type.is_float() && type.bits < 32;
    arguments.push_back(is_promoted ? emit_cast(builder_, type, kInt32, (*this)(operand)) : (*this)(operand));
  }
  // We do not know the prototype. A variadic call passes arguments as any other does, and suits printf as well.
  llvm::CallInst* const result = builder_.call_outside(name, builder_.memory_type_of(call.type), arguments, true);
  result->addFnAttr(llvm::Attribute::NoBuiltin);
  if (call.intrinsic == Intrinsic::call_pure_extern) result->setOnlyReadsMemory();
  return builder_.from_memory(result, call.type);
}

Access ExprEmitter::access(const Buffer& buffer, const Expr& index, const Expr& mask, bool is_store) {
  Access access{.type = buffer->type.with_lanes(index.type().lanes),
                .alignment = buffer->type.bytes(),
                .aliasing = aliasing(buffer, is_store)};
  const auto* ramp = index.as<Ramp>();
  if (index.type().is_scalar()) {
    access.pointer = address(buffer, index);
  } else if (ramp && is_constant(ramp->stride, 1) && index.type().bits >= 32) {
    access.pointer = address(buffer, ramp->base);
    access.alignment = alignment(buffer, ramp->base);
  } else {
    const SplitIndex split = split_index(index);
    access.pointer =
        builder_.CreateGEP(builder_.memory_type_of(buffer->type), first_elements_.at(buffer), split.shared);
    access.offsets = split.lanes;
  }
  if (mask && !is_true(mask)) access.mask = (*this)(mask);
  return access;
}

ExprEmitter::SplitIndex ExprEmitter::split_index(const Expr& index) {
  Value* const zero = builder_.getInt64(0);
  if (index.type().element() != kInt64) return {zero, wide(index)};  // its sums may wrap
  if (const auto* ramp = index.as<Ramp>()) return {(*this)(ramp->base), ramp_steps(*ramp)};
  const auto* sum = index.as<Binary>();
  if (sum && sum->op == BinaryOp::add && (sum->a.as<Broadcast>() || sum->b.as<Broadcast>())) {
    const bool a_is_shared = sum->a.as<Broadcast>() != nullptr;
    const SplitIndex rest = with_stack_room([&] { return split_index(a_is_shared ? sum->b : sum->a); });
    return {builder_.CreateAdd(rest.shared, (*this)(unbroadcast(a_is_shared ? sum->a : sum->b))), rest.lanes};
  }
  return {zero, (*this)(index)};
}

Value* ExprEmitter::ramp_steps(const Ramp& ramp) {
  Value* const stride = (*this)(ramp.stride);
  const auto count = [&](int lane) { return builder_.CreateTrunc(builder_.getInt64(lane), stride->getType()); };
  Value* const counts = builder_.from_lanes(ramp.lanes, count);
  return builder_.CreateMul(builder_.CreateVectorSplat(ramp.lanes, stride), counts);
}

Value* ExprEmitter::address(const Buffer& buffer, const Expr& index) {
  return builder_.CreateGEP(builder_.memory_type_of(buffer->type), first_elements_.at(buffer), wide(index));
}

int64_t ExprEmitter::alignment(const Buffer& buffer, const Expr& index) {
  const int64_t element_bytes = buffer->type.bytes();
  int64_t elements = storage_.at(buffer->data).alignment / element_bytes;
  if (elements <= 1) return element_bytes;
  if (buffer->offset) elements = std::gcd(elements, analyzer_.known_factor(buffer->offset));
  return std::gcd(elements, analyzer_.known_factor(index)) * element_bytes;
}

llvm::AAMDNodes ExprEmitter::aliasing(const Buffer& buffer, bool is_store) {
  const Storage& own = storage_.at(buffer->data);
  llvm::SmallVector<llvm::Metadata*> apart;
  for (const auto& [data, other] : storage_) {
    if (data != buffer->data && (own.is_allocated || (is_store && other.is_exclusive))) apart.push_back(other.scope);
  }
  llvm::AAMDNodes nodes;
  nodes.Scope = llvm::MDNode::get(builder_.getContext(), own.scope);
  if (!apart.empty()) nodes.NoAlias = llvm::MDNode::get(builder_.getContext(), apart);
  return nodes;
}

void ExprEmitter::define(const Var& var, Value* value, const Stmt& stmt) {
  if (llvm::isa<llvm::Instruction>(value) && !value->hasName()) value->setName(local_name(var.name()));
  variables_[var] = value;
  if (stmt) analyzer_.bind(stmt);
}

void ExprEmitter::define_storage(const Buffer& buffer, Value* pointer, Storage storage) {
  storage.scope = llvm::MDBuilder(builder_.getContext()).createAnonymousAliasScope(alias_domain_, buffer->name);
  storage_[buffer->data] = storage;
  define(buffer->data, pointer);
  define_view(buffer);
}

void ExprEmitter::define_parameter(const Buffer& buffer, Value* pointer) {
  define_storage(buffer, pointer, {.alignment = buffer->alignment, .is_exclusive = buffer->is_exclusive});
}

void ExprEmitter::define_allocation(const Buffer& buffer, Value* pointer, int64_t alignment) {
  define_storage(buffer, pointer, {.alignment = alignment, .is_allocated = true});
}

void ExprEmitter::define_view(const Buffer& buffer) {
  ensure(storage_.contains(buffer->data), "a view is of storage that is in scope");
  first_elements_[buffer] = variables_.at(buffer->data);
  if (buffer->offset) first_elements_[buffer] = address(buffer, buffer->offset);
}

}  // namespace treadle::cpu
