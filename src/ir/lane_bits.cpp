#include "ir/lane_bits.h"

#include <algorithm>

#include "ir/operators.h"
#include "support/stack.h"

namespace treadle {
namespace {

DataType unsigned_like(DataType type) { return uint_type(type.bits).with_lanes(type.lanes); }

Expr to_bits(const Expr& value) {
  const DataType bits = unsigned_like(value.type());
  return value.type().is_float() ? reinterpret(bits, value) : cast(bits, value);
}

/// The low bits of an unsigned `word`.
Expr from_bits(DataType type, const Expr& word) {
  return type.is_integer() ? cast(type, word)
         : type.is_bool()  ? cast(type, cast(unsigned_like(type), word))
                           : reinterpret(type, cast(unsigned_like(type), word));
}

/// The word whose low bits `from_bits` made into `lane`, or nothing.
Expr source_word(Expr lane) {
  if (const auto* node = lane.as<Reinterpret>()) lane = Expr(node->value);
  const auto* node = lane.as<Cast>();
  return node && node->type.is_integer() ? node->value : Expr();
}

Expr shifted_down(const Expr& word, int64_t count) { return binary(BinaryOp::shift_right, word, count); }

Expr joined(std::span<const Expr> lanes, DataType word_type);

/// One choice for the whole word, if each lane is chosen by the same condition and one side is constant, as padding is.
Expr joined_choices(std::span<const Expr> lanes, DataType word_type) {
  const auto* first = lanes.front().as<Select>();
  std::vector<Expr> then;
  std::vector<Expr> otherwise;
  for (const Expr& lane : lanes) {
    const auto* choice = lane.as<Select>();
    if (!choice || !identical(choice->condition, first->condition) || choice->is_lazy != first->is_lazy) return {};
    then.push_back(choice->then);
    otherwise.push_back(choice->otherwise);
  }
  const auto is_number = [](const Expr& lane) { return lane.as<IntImm>() || lane.as<FloatImm>(); };
  if (!std::ranges::all_of(then, is_number) && !std::ranges::all_of(otherwise, is_number)) return {};
  return Select{first->condition, joined(then, word_type), joined(otherwise, word_type), first->is_lazy};
}

Expr joined(std::span<const Expr> lanes, DataType word_type) {
  if (Expr chosen = with_stack_room([&] { return joined_choices(lanes, word_type); })) return chosen;
  const int width = lanes.front().type().bits;
  const Expr source = source_word(lanes.front());
  bool is_unchanged = source && source.type() == word_type;
  Expr word = constant(word_type, 0);
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    is_unchanged = is_unchanged && identical(source_word(lanes[lane]), shifted_down(source, lane * width));
    const Expr placed = binary(BinaryOp::shift_left, cast(word_type, to_bits(lanes[lane])), lane * width);
    word = binary(BinaryOp::bit_or, word, placed);
  }
  return is_unchanged ? source : word;
}

}  // namespace

std::vector<Expr> regroup_bits(std::span<const Expr> lanes, DataType element) {
  const DataType from = lanes.front().type();
  std::vector<Expr> result;
  if (from.bits == element.bits) {
    for (const Expr& lane : lanes) result.push_back(reinterpret(element, lane));
  } else if (from.bits > element.bits) {
    for (const Expr& lane : lanes) {
      for (int bit = 0; bit < from.bits; bit += element.bits) {
        result.push_back(from_bits(element, shifted_down(to_bits(lane), bit)));
      }
    }
  } else {
    const size_t count = element.bits / from.bits;
    for (size_t first = 0; first < lanes.size(); first += count) {
      result.push_back(from_bits(element, joined(lanes.subspan(first, count), unsigned_like(element))));
    }
  }
  return result;
}

DataType register_type(DataType vector) {
  if (vector.bits >= 32 || vector.is_scalar()) return vector;
  const int word_bytes = std::min(vector.bytes(), 4);
  return uint_type(8 * word_bytes).with_lanes(vector.bytes() / word_bytes);
}

Expr to_registers(const Expr& vector) {
  const DataType type = vector.type();
  if (type.is_scalar()) return vector;
  return reinterpret(register_type(type), type.is_bool() ? to_bits(vector) : vector);
}

Expr from_registers(const Expr& registers, DataType vector) {
  if (vector.is_scalar()) return registers;
  return cast(vector, reinterpret(vector.is_bool() ? unsigned_like(vector) : vector, registers));
}

}  // namespace treadle
