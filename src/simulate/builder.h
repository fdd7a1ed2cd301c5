// Hands out registers, and appends instructions to a kernel's code.

#pragma once

#include <span>

#include "simulate/code.h"
#include "support/function_ref.h"

namespace treadle::simulate {

/// A register, which is free for another use once its last handle is gone.
using Word = std::shared_ptr<const RegisterId>;
using Value = std::vector<Word>;

std::vector<RegisterId> registers_of(const Value& words);

/// A `Place`, with the handles of its registers.
struct Pointer {
  Buffer buffer;
  uint32_t storage;
  Word index, extent, offset, storage_bytes, peer;
  int displacement = 0;
  int alignment = 0;

  Place place() const;
  Pointer displaced(int bytes) const;
  Pointer aligned(int bytes) const;
};

DeviceError refusal(std::string_view what);

class Builder {
 public:
  Builder() { fixed(0); }
  virtual ~Builder() = default;

  virtual Value value(const Expr& expr) = 0;
  virtual Pointer pointer(const Expr& expr) = 0;
  Word scalar(const Expr& expr) { return value(expr).front(); }
  Value scalars(std::span<const Expr> exprs);

  Word temporary();
  Value temporaries(size_t count);
  Value temporaries_for(DataType type);
  Word permanent() { return std::make_shared<RegisterId>(code.registers++); }
  Word fixed(uint64_t bits);

  Position next() const { return code.instructions.size(); }
  Position emit(Instruction instruction);
  /// Makes the branch lead to the next instruction.
  void land(Position branch) { std::get<op::Branch>(code.instructions[branch]).target = next(); }
  void fork(const Word& condition, FunctionRef<void()> then, FunctionRef<void()> otherwise);

  Word compute(LaneFunction function, const Value& operands, uint8_t moved_operands = 0, Word result = nullptr);
  void assign(const Value& to, const Value& from);

  void transfer(AccessKind kind, const Pointer& at, DataType type, const Value& words,
                Channel channel = Channel::threads, Lanes lanes = kAllLanes);
  Value load(const Pointer& from, DataType type, Channel channel = Channel::threads);
  void mark_written(const Pointer& at) { code.storages[at.storage].is_written = true; }

  Code code;

 private:
  std::vector<RegisterId> free_;  // before every member that holds a `Word`
  std::map<uint64_t, Word> constants_;
};

/// Of an intrinsic whose operands are listed in its row.
Value translate_instruction(Builder& builder, const Call& call);

}  // namespace treadle::simulate
