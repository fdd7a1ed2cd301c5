// LLVM's builder with our types and a few idioms, and the parts of the emitter that work on values alone.
//
// A bool is an i1 except in memory. float8, float16 and bfloat16 are held as their bits, in an integer.

#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/processor.h"
#include "ir/expr.h"
#include "support/function_ref.h"

namespace treadle::cpu {

using Value = llvm::Value;
using Values = llvm::ArrayRef<Value*>;

class Builder : public llvm::IRBuilder<> {
 public:
  Builder(llvm::Module& module, const Processor& processor);

  llvm::Module& module() const { return module_; }
  const Processor& processor() const { return processor_; }

  llvm::Type* type_of(DataType type);
  llvm::Type* memory_type_of(DataType type);
  Value* to_memory(Value* value, DataType type);
  Value* from_memory(Value* value, DataType type);

  /// A block at the end of the current function.
  llvm::BasicBlock* new_block(const llvm::Twine& name);
  /// Room in the current function's frame, however often this place is reached.
  llvm::AllocaInst* stack_slot(llvm::Type* type);
  /// The value of one side, without evaluating the other.
  Value* choose(Value* condition, FunctionRef<Value*()> then, FunctionRef<Value*()> otherwise);
  /// Calls a function that `find_function` knows.
  llvm::CallInst* call_outside(const std::string& name, llvm::Type* result, Values arguments, bool is_variadic = false);

  // These take scalars as vectors of one lane.

  Value* lane(Value* vector, int index);
  /// `count` lanes from `first` on. Those that are outside the vector repeat its nearest lane.
  Value* slice(Value* vector, int first, int count);
  /// The parts end to end.
  Value* join(Values parts);
  Value* from_lanes(int count, FunctionRef<Value*(int)> lane_at);

 private:
  llvm::Module& module_;
  const Processor& processor_;
};

int lanes_of(const Value* value);
/// A name of the user's, as LLVM can hold it.
inline std::string local_name(const std::string& name) { return name.substr(0, name.find('\0')); }

// operations.cpp. `type` is that of the operands.

Value* emit_binary(Builder& builder, BinaryOp op, DataType type, Value* a, Value* b);
Value* emit_cast(Builder& builder, DataType type, DataType to, Value* value);
Value* emit_shuffle(Builder& builder, Values vectors, const std::vector<int>& lanes);
Value* emit_lanewise(Builder& builder, Intrinsic intrinsic, DataType type, Values operands);

// memory.cpp

/// The place of a load or store.
struct Access {
  DataType type;
  Value* pointer = nullptr;
  Value* offsets = nullptr;  ///< i64 lanes, in elements from `pointer`. Null: the elements are consecutive
  Value* mask = nullptr;
  int64_t alignment = 1;  ///< of `pointer`, in bytes
  llvm::AAMDNodes aliasing;
};

Value* emit_load(Builder& builder, const Access& access);
/// Returns whether the store bypasses the cache, and so needs `emit_store_fence` before another thread may read it.
bool emit_store(Builder& builder, const Access& access, Value* value, bool is_streaming);
void emit_store_fence(Builder& builder);

}  // namespace treadle::cpu
