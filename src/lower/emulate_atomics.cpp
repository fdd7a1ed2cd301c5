// Adds floats atomically by compare-and-swap, where the target has no instruction for that.
//
//                                        seen = 0;  pending = True
//                                        while pending:
//   old = atomic_add(A[i], x)     =>       expected = seen
//                                          seen = atomic_cas(A_bits[i], expected, bits(float(expected) + x))
//                                          pending = seen != expected
//                                        old = float(seen)
//
// The first guess is zero, since a plain load would race. A float of 16 bits is swapped within its 32-bit word.
// Needs: flat buffers, and each atomic the whole value of its statement, but for a guard.

#include "ir/bits.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "lower/passes.h"

namespace treadle {
namespace {

constexpr int kWordBytes = 4;

class AtomicEmulator : public Rewriter {
 public:
  AtomicEmulator(const Function& function, const Target& target) : target_(target) {
    for (const Parameter& parameter : function.parameters) {
      if (parameter.buffer && parameter.buffer->alignment < kWordBytes) unaligned_.insert(parameter.var);
    }
  }

 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    const auto* let = stmt.as<Let>();
    const auto* evaluate = stmt.as<Evaluate>();
    if (!let && !evaluate) return rewrite_children(stmt);
    const Expr& value = let ? let->value : evaluate->value;
    Expr atomic = value;
    Expr guard;
    while (const auto* choice = atomic.as<Select>()) {
      const bool is_taken = choice->then.effect() == Effect::writes;
      guard = both(guard, is_taken ? choice->condition : negation(choice->condition));
      atomic = Expr(is_taken ? choice->then : choice->otherwise);
    }
    if (!atomic_target(atomic) || is_native(atomic)) return rewrite_children(stmt);

    const Buffer old = variable("old", atomic.type());
    Stmt steps = guarded(guard, add_by_swapping(*atomic.as<Call>(), old));
    if (let) {
      const Expr result = treadle::rewrite(
          value, [&](const Expr& part) { return identical(part, atomic) ? std::optional(read(old)) : std::nullopt; });
      steps = sequence({steps, Let{let->var, result, (*this)(let->body)}});
    }
    return Allocate{old, steps};
  }

  bool is_native(const Expr& atomic) const {
    const DataType type = atomic.type();
    const Buffer& buffer = atomic_target(atomic)->buffer;
    if (target_.kind == TargetKind::cuda) return true;
    const bool adds_floats =
        type == kFloat32 ? target_.has_float32_atomics : type == kFloat64 && target_.has_float64_atomics;
    if (adds_floats && target_.kind == TargetKind::vulkan && buffer->scope == Scope::global) return true;
    if (type.bits == 64 && !target_.has_int64_atomics) {
      throw ProgramError("the target has no 64-bit atomics, which `{}` of {} needs", buffer, type)
          .help("update a buffer of 32-bit elements");
    }
    if (type.bits == 16 && unaligned_.contains(buffer->data)) {
      throw ProgramError("target `{}` has no 16-bit atomics on a tensor that starts off a 16-byte boundary",
                         target_.kind);
    }
    return type.is_integer();
  }

  static Buffer variable(std::string name, DataType type) {
    return Buffer({.name = std::move(name), .type = type, .shape = {int64(1)}, .scope = Scope::local});
  }
  static Expr read(const Buffer& variable) { return Load{variable, {int64(0)}}; }
  static Stmt write(const Buffer& variable, const Expr& value) { return Store{variable, {int64(0)}, value}; }

  static Stmt add_by_swapping(const Call& atomic, const Buffer& old) {
    const auto& [buffer, indices] = *atomic.operands[0].as<AddressOf>();
    const DataType type = atomic.type;
    const DataType bits = uint_type(type.bits);
    const DataType word = type.bits == 64 ? bits : kUInt32;
    const int64_t sharing = word.bits / type.bits;
    const Expr start = buffer->offset ? cast(kInt64, buffer->offset) : int64(0);
    const Buffer words({.name = buffer->name + "_bits",
                        .type = word,
                        .shape = {tiles_of(start + buffer->shape[0], sharing)},
                        .scope = buffer->scope,
                        .data = buffer->data});

    const Var position("position", kInt64);
    const Var addend("addend", type);
    const Var expected("expected", word);
    const Buffer seen = variable("seen", word);
    const Buffer pending = variable("pending", kBool);
    const Expr shift = cast(word, floor_mod(position, sharing) * type.bits);
    const Expr before = cast(bits, binary(BinaryOp::shift_right, expected, shift));
    const Expr change = binary(BinaryOp::bit_xor, before, as(bits, as(type, before) + addend));
    const Expr wanted = binary(BinaryOp::bit_xor, expected, binary(BinaryOp::shift_left, cast(word, change), shift));
    const Var found("found", word);
    const Expr place = AddressOf{words, {floor_div(position, sharing)}};
    const Expr swap = Call{word, Intrinsic::atomic_cas, {place, expected, wanted}};
    const Stmt note = sequence({write(old, as(type, before)), write(seen, found), write(pending, ne(found, expected))});
    const Stmt loop = sequence({write(seen, constant(word, 0)), write(pending, boolean(true)),
                                While{read(pending), Let{expected, read(seen), Let{found, swap, note}}}});
    return Let{position, start + indices[0],
               Let{addend, atomic.operands[1], View{words, Allocate{seen, Allocate{pending, loop}}}}};
  }

  const Target& target_;
  VarSet unaligned_;
};

}  // namespace

Function emulate_atomics(const Function& function, const Target& target) {
  return AtomicEmulator(function, target)(function);
}

}  // namespace treadle
