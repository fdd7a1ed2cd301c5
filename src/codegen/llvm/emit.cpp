// Statements, and the LLVM functions that hold them.

#include "codegen/llvm/emit.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/InstIterator.h>

#include <bit>

#include "codegen/llvm/expressions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle::cpu {
namespace {

/// How much of its thread's stack one function may take for buffers.
constexpr int64_t kStackBudget = int64_t{128} << 10;
constexpr int64_t kRegisterFileBytes = 2048;
/// Unrolling a longer loop for its own sake gains less time than it takes to compile.
constexpr int64_t kAlwaysWorthUnrolling = 3;
constexpr int kHeapAlignment = 64;
/// More than any machine has, and small enough that no size in bytes overflows.
constexpr int64_t kTooManyElements = int64_t{1} << 56;

class KernelEmitter {
 public:
  KernelEmitter(const Function& kernel, Builder& builder)
      : kernel_(kernel), builder_(builder), value_of_(builder, kernel) {}

  EmittedKernel run() {
    llvm::Function* const entry = begin_function("", {builder_.getPtrTy()});
    entry->getArg(0)->setName("arguments");
    for (unsigned slot = 0; const Parameter& parameter : kernel_.parameters) {
      const DataType type = parameter.var.type();
      Value* const place = builder_.CreateConstGEP1_32(builder_.getInt64Ty(), entry->getArg(0), slot++);
      Value* const value = builder_.from_memory(builder_.CreateLoad(builder_.memory_type_of(type), place), type);
      if (parameter.buffer) {
        value_of_.define_parameter(parameter.buffer, value);
      } else {
        value_of_.define(parameter.var, value);
      }
    }
    emit(kernel_.body);
    end_function();
    return {entry, std::move(failures_)};
  }

 private:
  struct OpenLoop {
    llvm::BasicBlock* next;
    llvm::BasicBlock* exit;
    size_t outer_allocations;
  };

  /// What belongs to the LLVM function that is being written.
  struct Frame {
    llvm::Function* function = nullptr;
    bool is_task = false;
    bool streams = false;
    int64_t stack_bytes = 0;
    std::vector<Value*> allocations;  ///< on the heap, and still to be released
    std::vector<OpenLoop> loops;
    std::vector<llvm::Instruction*> handovers;  ///< after which other threads may read what this one wrote
  };

  llvm::Function* begin_function(std::string_view suffix, llvm::ArrayRef<llvm::Type*> parameters) {
    // No C function has a dot in its name, so this cannot be mistaken for one that the kernel calls.
    const std::string name = fmt::format("kernel.{}{}", local_name(kernel_.name), suffix);
    auto* const type = llvm::FunctionType::get(builder_.getInt32Ty(), parameters, false);
    frame_ = {.function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, builder_.module())};
    frame_.function->setDoesNotThrow();
    builder_.SetInsertPoint(llvm::BasicBlock::Create(builder_.getContext(), "entry", frame_.function));
    return frame_.function;
  }

  void end_function() {
    leave(builder_.getInt32(0));
    if (!frame_.streams) return;
    for (llvm::Instruction* handover : frame_.handovers) {
      builder_.SetInsertPoint(handover);
      emit_store_fence(builder_);
    }
  }

  void release_from(size_t first) {
    for (Value* memory : Values(frame_.allocations).drop_front(first)) {
      builder_.call_outside("treadle_release", builder_.getVoidTy(), memory);
    }
  }

  void leave(Value* status) {
    release_from(0);
    frame_.handovers.push_back(builder_.CreateRet(status));
  }

  void leave_unless(Value* condition, Value* status) {
    llvm::BasicBlock* const failed = builder_.new_block("failed");
    llvm::BasicBlock* const passed = builder_.new_block("passed");
    builder_.CreateCondBr(condition, passed, failed);
    builder_.SetInsertPoint(failed);
    leave(status);
    builder_.SetInsertPoint(passed);
  }

  Value* failure(const std::string& reason) {
    const Site& site = current_site();
    failures_.push_back(site ? fmt::format("{}: {}", site, reason) : reason);
    return builder_.getInt32(failures_.size());
  }

  void emit(const Stmt& stmt) {
    with_stack_room([&] {
      const SiteScope here(stmt.site());
      value_of_.begin_statement();
      match(
          stmt, [&](const Seq& node) { std::ranges::for_each(node.body, [&](const Stmt& each) { emit(each); }); },
          [&](const Store& node) {
            Value* const value = value_of_(node.value);
            const Access access = value_of_.access(node.buffer, node.indices[0], node.mask, true);
            frame_.streams |= emit_store(builder_, access, value, node.mode == StoreMode::streaming);
          },
          [&](const Evaluate& node) { value_of_(node.value); },
          [&](const Let& node) {
            value_of_.define(node.var, value_of_(node.value), stmt);
            emit(node.body);
          },
          [&](const If& node) { emit_if(node); }, [&](const For& node) { emit_for(stmt, node); },
          [&](const While& node) { emit_while(node); }, [&](const Jump& node) { emit_jump(node.kind); },
          [&](const Assert& node) { leave_unless(value_of_(node.condition), failure(node.message)); },
          [&](const Allocate& node) { emit_allocate(node); },
          [&](const View& node) {
            value_of_.define_view(node.buffer);
            emit(node.body);
          },
          [](const auto& /*node*/) { broken("a CPU kernel has no block or launch"); });
    });
  }

  void emit_if(const If& branch) {
    Value* const condition = value_of_(branch.condition);
    llvm::BasicBlock* const then = builder_.new_block("then");
    llvm::BasicBlock* const otherwise = builder_.new_block("else");
    llvm::BasicBlock* const done = builder_.new_block("end_if");
    builder_.CreateCondBr(condition, then, otherwise);
    for (const auto& [block, body] : {std::pair(then, branch.then), std::pair(otherwise, branch.otherwise)}) {
      builder_.SetInsertPoint(block);
      if (body) emit(body);
      builder_.CreateBr(done);
    }
    builder_.SetInsertPoint(done);
  }

  void emit_for(const Stmt& stmt, const For& loop) {
    Value* const count = value_of_.wide(loop.extent);
    // An early exit means something only if the iterations are in order.
    if (loop.kind == LoopKind::parallel && !frame_.is_task && !jumps_out(loop.body)) {
      emit_parallel(stmt, count);
    } else {
      emit_iterations(stmt, builder_.getInt64(0), count);
    }
  }

  void emit_loop_body(const Stmt& body, llvm::BasicBlock* next, llvm::BasicBlock* exit) {
    frame_.loops.push_back({next, exit, frame_.allocations.size()});
    emit(body);
    frame_.loops.pop_back();
    builder_.CreateBr(next);
  }

  /// The test is at the bottom, where LLVM's loop passes want it. It is `!=`, as only then will LLVM test an address
  /// instead, and drop the counter.
  void emit_iterations(const Stmt& stmt, Value* begin, Value* end) {
    const For& loop = *stmt.as<For>();
    const std::string name = local_name(loop.var.name());
    llvm::BasicBlock* const body = builder_.new_block("for_" + name);
    llvm::BasicBlock* const next = builder_.new_block("next_" + name);
    llvm::BasicBlock* const exit = builder_.new_block("end_" + name);
    llvm::BasicBlock* const before = builder_.CreateCondBr(builder_.CreateICmpSLT(begin, end), body, exit)->getParent();

    builder_.SetInsertPoint(body);
    llvm::PHINode* const counter = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    value_of_.define(loop.var, builder_.CreateTrunc(counter, builder_.type_of(loop.var.type())), stmt);
    emit_loop_body(loop.body, next, exit);

    builder_.SetInsertPoint(next);
    Value* const following = builder_.CreateNSWAdd(counter, builder_.getInt64(1));
    llvm::Instruction* const back = builder_.CreateCondBr(builder_.CreateICmpNE(following, end), body, exit);
    if (loop.kind == LoopKind::unrolled) {
      request(back, "llvm.loop.unroll.full");
    } else if (as_int(loop.extent) > kAlwaysWorthUnrolling && !uses_small_buffer(loop.body)) {
      request(back, "llvm.loop.unroll.disable");
    }
    counter->addIncoming(begin, before);
    counter->addIncoming(following, next);
    builder_.SetInsertPoint(exit);
  }

  /// If so, unrolling the loop around `body` may let that buffer live in registers.
  bool uses_small_buffer(const Stmt& body) const {
    const StorageUse use = storage_use(body);
    return std::ranges::any_of(small_buffers_,
                               [&](const Var& data) { return use.read.contains(data) || use.written.contains(data); });
  }

  void request(llvm::Instruction* back_edge, const char* hint) {
    llvm::LLVMContext& context = builder_.getContext();
    llvm::MDNode* const loop =
        llvm::MDNode::getDistinct(context, {nullptr, llvm::MDNode::get(context, llvm::MDString::get(context, hint))});
    loop->replaceOperandWith(0, loop);
    back_edge->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  /// The loop becomes a `runtime::TreadleTask`. It is written as if it could see this function's values.
  void emit_parallel(const Stmt& stmt, Value* count) {
    llvm::BasicBlock* const caller = builder_.GetInsertBlock();
    Frame outer = std::move(frame_);
    llvm::Function* const task =
        begin_function(".task", {builder_.getInt64Ty(), builder_.getInt64Ty(), builder_.getPtrTy()});
    task->setLinkage(llvm::Function::InternalLinkage);
    task->getArg(0)->setName("begin");
    task->getArg(1)->setName("end");
    task->getArg(2)->setName("captures");
    frame_.is_task = true;
    emit_iterations(stmt, task->getArg(0), task->getArg(1));
    end_function();

    frame_ = std::move(outer);
    builder_.SetInsertPoint(caller);
    Value* const captures = capture_values_used_by(*task);
    llvm::CallInst* const status =
        builder_.call_outside("treadle_parallel_for", builder_.getInt32Ty(), {task, count, captures});
    frame_.handovers.push_back(status);
    leave_unless(builder_.CreateIsNull(status), status);
  }

  /// Stores the values of this function that `task` uses in a record, and has the task load them from it.
  Value* capture_values_used_by(llvm::Function& task) {
    llvm::MapVector<Value*, llvm::SmallVector<llvm::Use*>> uses;
    for (llvm::Instruction& instruction : llvm::instructions(task)) {
      for (llvm::Use& use : instruction.operands()) {
        const auto* source = llvm::dyn_cast<llvm::Instruction>(use.get());
        if (source && source->getFunction() != &task) uses[use.get()].push_back(&use);
      }
    }
    llvm::SmallVector<llvm::Type*> fields;
    for (const auto& entry : uses) fields.push_back(entry.first->getType());
    auto* const type = llvm::StructType::get(builder_.getContext(), fields);
    Value* const record = builder_.stack_slot(type);
    llvm::IRBuilder<> in_task(&task.getEntryBlock(), task.getEntryBlock().begin());
    for (unsigned field = 0; const auto& [value, places] : uses) {
      builder_.CreateStore(value, builder_.CreateStructGEP(type, record, field));
      Value* const source = in_task.CreateStructGEP(type, task.getArg(2), field++);
      Value* const copy = in_task.CreateLoad(value->getType(), source, value->getName());
      for (llvm::Use* place : places) place->set(copy);
    }
    return record;
  }

  void emit_while(const While& loop) {
    llvm::BasicBlock* const test = builder_.new_block("while");
    llvm::BasicBlock* const body = builder_.new_block("do");
    llvm::BasicBlock* const exit = builder_.new_block("end_while");
    builder_.CreateBr(test);
    builder_.SetInsertPoint(test);
    builder_.CreateCondBr(value_of_(loop.condition), body, exit);
    builder_.SetInsertPoint(body);
    emit_loop_body(loop.body, test, exit);
    builder_.SetInsertPoint(exit);
  }

  void emit_jump(JumpKind kind) {
    if (kind == JumpKind::finish) {
      leave(builder_.getInt32(0));
    } else {
      ensure(!frame_.loops.empty(), "`break` and `continue` are inside a loop");
      const OpenLoop& loop = frame_.loops.back();
      release_from(loop.outer_allocations);
      builder_.CreateBr(kind == JumpKind::break_loop ? loop.exit : loop.next);
    }
    builder_.SetInsertPoint(builder_.new_block("unreachable"));
  }

  void emit_allocate(const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    const int64_t element_bytes = buffer->type.bytes();
    const auto count = as_int(buffer->shape[0]);
    if (count && *count <= (kStackBudget - frame_.stack_bytes) / element_bytes) {
      frame_.stack_bytes += *count * element_bytes;
      const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(*count * element_bytes));
      const int64_t alignment = std::clamp<int64_t>(std::max<int64_t>(whole, buffer->alignment), 16, kHeapAlignment);
      llvm::AllocaInst* const slot =
          builder_.stack_slot(llvm::ArrayType::get(builder_.memory_type_of(buffer->type), *count));
      slot->setAlignment(llvm::Align(alignment));
      value_of_.define_allocation(buffer, slot, alignment);
      if (whole <= kRegisterFileBytes) small_buffers_.insert(buffer->data);
      emit(allocate.body);
      small_buffers_.erase(buffer->data);
      return;
    }
    Value* elements = value_of_.wide(buffer->shape[0]);
    elements = emit_binary(builder_, BinaryOp::max, kInt64, elements, builder_.getInt64(1));
    elements = emit_binary(builder_, BinaryOp::min, kInt64, elements, builder_.getInt64(kTooManyElements));
    Value* const bytes = builder_.CreateMul(elements, builder_.getInt64(element_bytes));
    Value* const memory = builder_.call_outside("treadle_allocate", builder_.getPtrTy(), bytes);
    leave_unless(builder_.CreateIsNotNull(memory), failure(fmt::format("there is not enough memory for `{}`", buffer)));
    value_of_.define_allocation(buffer, memory, kHeapAlignment);
    frame_.allocations.push_back(memory);
    emit(allocate.body);
    release_from(frame_.allocations.size() - 1);
    frame_.allocations.pop_back();
  }

  const Function& kernel_;
  Builder& builder_;
  ExprEmitter value_of_;
  Frame frame_;
  VarSet small_buffers_;  ///< those in scope that might fit in registers
  std::vector<std::string> failures_;
};

}  // namespace

EmittedKernel emit_kernel(const Function& kernel, const Processor& processor, llvm::Module& module) {
  Builder builder(module, processor);
  return KernelEmitter(kernel, builder).run();
}

}  // namespace treadle::cpu
