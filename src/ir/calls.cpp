#include "ir/calls.h"

#include <bit>
#include <span>

#include "ir/all_reduce.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/typing.h"
#include "ir/warp_calls.h"
#include "support/print_format.h"

namespace treadle {
namespace {

constexpr int64_t kWarpSize = 32;

void require_type(const Call& call, const Expr& operand, std::string_view role, DataType type) {
  if (operand.type() == type) return;
  throw ProgramError("the {} of `{}` must be {}, but `{}` is {}", role, call.intrinsic, type, operand, operand.type());
}

const Buffer& require_address(const Call& call, const Expr& operand) {
  if (const auto* address = operand.as<AddressOf>()) return address->buffer;
  throw ProgramError("`{}` needs a pointer into a buffer, not `{}`", call.intrinsic, operand)
      .help("write `A.ptr_to([i])` or `T.address_of(A[i])`");
}

void check_atomic(const Call& call) {
  const Buffer& buffer = require_address(call, call.operands[0]);
  const DataType type = buffer->type.element();
  const bool takes_floats = call.intrinsic == Intrinsic::atomic_add;
  if (type.is_float() ? !takes_floats || type.bits < 16 : type.bits < 32) {
    throw ProgramError("`{}` cannot update `{}`, which holds {}", call.intrinsic, buffer, type)
        .help("it takes integers of 32 or 64 bits{}",
              takes_floats ? ", and floats of 16 or more" : "; view floats as those");
  }
  for (const Expr& value : std::span(call.operands).subspan(1)) require_type(call, value, "value", type);
}

void check_shuffle(const Call& call) {
  const Expr& value = call.operands[1];
  if (!value.type().is_number() || value.type().is_vector()) {
    throw ProgramError("`{}` moves one number, but `{}` is {}", call.intrinsic, value, value.type());
  }
  require_type(call, call.operands[0], "mask", kUInt32);
  require_type(call, call.operands[2], "lane", kInt32);
  require_type(call, call.operands[3], "width", kInt32);
  const auto* width = call.operands[3].as<IntImm>();
  if (width && (width->value < 1 || width->value > kWarpSize || !std::has_single_bit<uint64_t>(width->value))) {
    throw ProgramError("the width of `{}` must be a power of two up to {}, not {}", call.intrinsic, kWarpSize,
                       width->value);
  }
}

void check_printed(const Conversion& conversion, const Expr& value) {
  const DataType type = value.type();
  if (type.is_vector()) throw ProgramError("`printf` cannot print the vector `{}`", value).help("print its lanes");
  const std::string_view wanted = conversion.takes_text()    ? "text"
                                  : conversion.takes_float() ? "a float"
                                                             : "an integer";
  const std::string_view given = value.as<StringImm>() ? "text"
                                 : type.is_float()     ? "a float"
                                 : type.is_number()    ? "an integer"
                                                       : "a pointer";
  if (given == wanted) return;
  throw ProgramError("`%{}{}` prints {}, but `{}` is {}", conversion.layout, conversion.letter, wanted, value, given)
      .help("use %d for integers and bools, %g for floats and %s for text");
}

void check_print(const Call& call) {
  const auto* text = call.operands.empty() ? nullptr : call.operands[0].as<StringImm>();
  if (!text) throw ProgramError("`printf` needs a format first, as text");
  const std::vector<Conversion> conversions = PrintFormat::parse(text->value).conversions;
  if (conversions.size() != call.operands.size() - 1) {
    throw ProgramError("this format takes {} value{}, but is given {}", conversions.size(),
                       conversions.size() == 1 ? "" : "s", call.operands.size() - 1);
  }
  for (size_t i = 0; i < conversions.size(); ++i) check_printed(conversions[i], call.operands[i + 1]);
}

bool lies_in(Space space, const Expr& operand, Scope scope) {
  const auto* call = operand.as<Call>();
  if (space == Space::region) return call && call->intrinsic == Intrinsic::tile_region;
  if (space == Space::tensor_map) return call && call->intrinsic != Intrinsic::tile_region;
  if (call) return false;
  if (space == Space::local) return !is_shared(scope);  // lowering settles a temporary with no scope
  if (space == Space::shared) return is_shared(scope);
  return space == Space::any || scope == Scope::global;
}

/// What `operand` should have been, or "" if it fits.
std::string_view misfit(const OperandInfo& wanted, const Expr& operand) {
  const DataType type = operand.type();
  switch (wanted.role) {
    case Role::any: return "";
    case Role::int32: return type == kInt32 ? "" : "an int32";
    case Role::integer: return type.is_integer() && type.is_scalar() ? "" : "an integer";
    case Role::condition: return type == kBool ? "" : "a bool";
    case Role::constant: return operand.as<IntImm>() ? "" : "a constant integer";
    case Role::text: return operand.as<StringImm>() ? "" : "text";
    default: break;
  }
  static constexpr std::string_view kPointers[] = {"a pointer into a buffer",
                                                   "a pointer into global memory",
                                                   "a pointer into shared memory",
                                                   "a pointer into a local buffer",
                                                   "a tensor map",
                                                   "a region of a buffer"};
  const AddressOf* const address = pointed_at(operand);
  const bool fits = address ? lies_in(wanted.space, operand, address->buffer->scope)
                            : wanted.count == OperandInfo::optional && is_constant(operand, 0);
  return fits ? "" : kPointers[static_cast<int>(wanted.space)];
}

void check_signature(const Call& call) {
  const IntrinsicInfo& row = info(call.intrinsic);
  const bool repeats = row.operand(row.signature.size()) != nullptr;
  const size_t least = row.signature.size() - (repeats ? 1 : 0);
  if (call.operands.size() < least || (!repeats && call.operands.size() > least)) {
    throw ProgramError("`{}` takes {}{} operands, not {}", row.name, repeats ? "at least " : "", least,
                       call.operands.size());
  }
  for (size_t position = 0; position < call.operands.size(); ++position) {
    const OperandInfo& wanted = *row.operand(position);
    const Var storage = Var::from(call.operands[position]);
    if (is_warp_call(row.id) && wanted.role >= Role::points && storage && storage.type().is_handle()) continue;
    if (const std::string_view kind = misfit(wanted, call.operands[position]); !kind.empty()) {
      throw ProgramError("`{}` of `{}` must be {}, not `{}`", wanted.name, row.name, kind, call.operands[position]);
    }
  }
}

}  // namespace

void check_operands(const Call& call) {
  using enum Intrinsic;
  if (info(call.intrinsic).typing == Typing::listed) {
    check_signature(call);
    return check_instruction(call);
  }
  switch (call.intrinsic) {
    case assume: return require_condition(call.operands[0], "an assumption");
    case print: return check_print(call);
    case all_reduce: AllReduce::from(call); return;
    case active_lanes:
      if (call.type == kUInt32) return;
      throw ProgramError("`{}` gives uint32, not {}", call.intrinsic, call.type);
    case atomic_add:
    case atomic_cas: return check_atomic(call);
    case warp_shuffle:
    case warp_shuffle_up:
    case warp_shuffle_down:
    case warp_shuffle_xor: return check_shuffle(call);
    case call_source:
      if (call.operands.size() >= 2 && call.operands[0].as<StringImm>() && call.operands[1].as<StringImm>()) return;
      throw ProgramError("`{}` needs the name of a function and its source, as text", call.intrinsic);
    case call_extern:
    case call_pure_extern:
    case call_packed:
    case call_function:
      if (!call.operands.empty() && call.operands[0].as<StringImm>()) return;
      throw ProgramError("`{}` needs the name of a function first", call.intrinsic);
    default:
      if (copied_bytes(call.intrinsic) == 0) return;
      for (const Expr& pointer : call.operands) require_address(call, pointer);
  }
}

const AddressOf* atomic_target(const Expr& expr) {
  const auto* call = expr.as<Call>();
  const bool is_atomic = call && (call->intrinsic == Intrinsic::atomic_add || call->intrinsic == Intrinsic::atomic_cas);
  return is_atomic ? call->operands[0].as<AddressOf>() : nullptr;
}

const AddressOf* pointed_at(const Expr& operand) {
  const auto* call = operand.as<Call>();
  if (!call) return operand.as<AddressOf>();
  const OperandInfo* const first = info(call->intrinsic).operand(0);
  return first && first->role == Role::points ? call->operands[0].as<AddressOf>() : nullptr;
}

bool calls(const Stmt& root, Intrinsic intrinsic) {
  bool found = false;
  walk(root, [&](const Call& call) { found |= call.intrinsic == intrinsic; });
  return found;
}

int64_t constant_operand(const Call& call, size_t position) { return call.operands[position].as<IntImm>()->value; }

const std::string& text_operand(const Call& call, size_t position) {
  return call.operands[position].as<StringImm>()->value;
}

int copied_bytes(Intrinsic intrinsic) {
  if (intrinsic < Intrinsic::copy_8b || intrinsic > Intrinsic::copy_128b) return 0;
  return 1 << (static_cast<int>(intrinsic) - static_cast<int>(Intrinsic::copy_8b));
}

}  // namespace treadle
