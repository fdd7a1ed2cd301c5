#include "simulate/builder.h"

#include <algorithm>

namespace treadle::simulate {
namespace {

int word_bytes_of(DataType type) { return type.bits >= 32 ? type.bits / 8 : std::min(type.bytes(), 4); }

}  // namespace

std::vector<RegisterId> registers_of(const Value& words) {
  std::vector<RegisterId> ids;
  for (const Word& word : words) ids.push_back(*word);
  return ids;
}

Place Pointer::place() const {
  const std::optional<RegisterId> rank = peer ? std::optional(*peer) : std::nullopt;
  return {buffer, storage, *index, *extent, *offset, *storage_bytes, rank, displacement, alignment};
}

Pointer Pointer::displaced(int bytes) const {
  Pointer result = *this;
  result.displacement += bytes;
  return result;
}

Pointer Pointer::aligned(int bytes) const {
  Pointer result = *this;
  result.alignment = bytes;
  return result;
}

DeviceError refusal(std::string_view what) {
  return DeviceError("the simulator cannot run {}", what).help("run this kernel on a real GPU");
}

Value Builder::scalars(std::span<const Expr> exprs) {
  Value words;
  for (const Expr& expr : exprs) words.push_back(scalar(expr));
  return words;
}

Word Builder::temporary() {
  if (free_.empty()) free_.push_back(code.registers++);
  const auto release = [this](const RegisterId* id) { free_.push_back(*std::unique_ptr<const RegisterId>(id)); };
  Word word(new RegisterId(free_.back()), release);
  free_.pop_back();
  return word;
}

Value Builder::temporaries(size_t count) {
  Value words(count);
  for (Word& word : words) word = temporary();
  return words;
}

Value Builder::temporaries_for(DataType type) { return temporaries(type.bytes() / word_bytes_of(type)); }

Word Builder::fixed(uint64_t bits) {
  Word& word = constants_[bits];
  if (!word) code.constants[*(word = permanent())] = bits;
  return word;
}

Position Builder::emit(Instruction instruction) {
  if (next() == kMostInstructions) throw refusal(fmt::format("a kernel of over {} steps", kMostInstructions));
  code.instructions.push_back(std::move(instruction));
  code.sites.push_back(current_site());
  return next() - 1;
}

void Builder::fork(const Word& condition, FunctionRef<void()> then, FunctionRef<void()> otherwise) {
  const Position to_otherwise = emit(op::Branch{*condition});
  then();
  const Position to_end = emit(op::Branch{});
  land(to_otherwise);
  otherwise();
  land(to_end);
}

Word Builder::compute(LaneFunction function, const Value& operands, uint8_t moved_operands, Word result) {
  if (!result) result = temporary();
  op::Compute instruction{function, *result, {}, moved_operands};
  for (size_t i = 0; i < operands.size(); ++i) instruction.operands[i] = *operands[i];
  emit(instruction);
  return result;
}

void Builder::assign(const Value& to, const Value& from) {
  for (size_t i = 0; i < to.size(); ++i) compute(cast_function(kUInt64, kUInt64), {from[i]}, 1, to[i]);
}

void Builder::transfer(AccessKind kind, const Pointer& at, DataType type, const Value& words, Channel channel,
                       Lanes lanes) {
  if (kind == AccessKind::write) mark_written(at);
  emit(op::Transfer{kind, at.place(), word_bytes_of(type), registers_of(words), channel, lanes});
}

Value Builder::load(const Pointer& from, DataType type, Channel channel) {
  Value words = temporaries_for(type);
  transfer(AccessKind::read, from, type, words, channel);
  return words;
}

}  // namespace treadle::simulate
