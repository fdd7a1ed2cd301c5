#include "codegen/c/dialect.h"

#include <algorithm>
#include <cmath>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle::c {
namespace {

constexpr size_t kLongestLaneList = 60;

/// The shortest digits that read back as `value`, in the form of a float.
std::string float_digits(auto value) {
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace

Code Dialect::literal(const IntImm& number) {
  const auto [type, value] = number;
  if (type.is_bool()) return {value != 0 ? "true" : "false"};
  if (type.bits < 32) return c::number(std::to_string(value));
  if (type.is_unsigned()) {
    const auto bits = static_cast<uint64_t>(value);
    return {bits < 0xFFFF ? fmt::format("{}{}", bits, suffix(type)) : fmt::format("{:#x}{}", bits, suffix(type))};
  }
  // C reads -2147483648 as the negation of a number that an int cannot hold.
  if (value == as_int(min_value(type))) return infix(literal(IntImm{type, value + 1}), "-", {"1"});
  return c::number(fmt::format("{}{}", value, suffix(type)));
}

Code Dialect::literal(const FloatImm& number) {
  const auto [type, value] = number;
  if (type.bits <= 16 || !std::isfinite(value)) {
    const DataType bits = uint_type(type.bits);
    const std::string_view mark = type.bits <= 16 ? "" : suffix(bits);
    return reinterpret(type, bits, {fmt::format("{:#x}{} /* {} */", float_to_bits(type, value), mark, value)});
  }
  const std::string digits = type.bits == 32 ? float_digits(static_cast<float>(value)) : float_digits(value);
  return c::number(fmt::format("{}{}", digits, suffix(type)));
}

std::string_view Dialect::suffix(DataType type) const {
  if (type.is_float()) return type.bits == 32 ? "f" : "";
  if (type.is_signed()) return type.bits == 32 ? "" : "L";
  return type.bits == 32 ? "u" : "UL";
}

Code Dialect::cast(DataType to, const Code& value) { return cast_to(type_name(to), value); }

std::optional<Code> Dialect::convert(DataType /*to*/, DataType /*from*/, const Code& /*value*/) { return std::nullopt; }

std::optional<Code> Dialect::operate(BinaryOp /*op*/, DataType /*type*/, const Code& /*a*/, const Code& /*b*/) {
  return std::nullopt;
}

Code Dialect::intrinsic(const Call& call, const std::vector<Code>& operands) {
  switch (call.intrinsic) {
    case Intrinsic::assume:
    case Intrinsic::cp_async_commit:
    case Intrinsic::cp_async_wait:
    case Intrinsic::proxy_fence:
    case Intrinsic::mbarrier_init_fence: return {};
    case Intrinsic::round: return call_to("rint", operands);
    case Intrinsic::abs: return call_to(call.type.is_float() ? "fabs" : "abs", operands);
    default: break;
  }
  const IntrinsicInfo& row = info(call.intrinsic);
  if (row.is_lanewise()) return call_to(row.name, operands);
  const int bytes = copied_bytes(call.intrinsic);
  if (bytes == 0) throw ProgramError("{} has no `{}`", language(), row.name);
  const auto place = [&](size_t operand) {
    const auto* address = call.operands[operand].as<AddressOf>();
    const Scope scope = address ? address->buffer->scope : Scope::global;
    return prefix("*", cast_to(pointer_type(uint_type(8).with_lanes(bytes), scope, operand == 0), operands[operand]));
  };
  return {fmt::format("{} = {}", place(0), place(1))};
}

bool Dialect::lacks(Intrinsic function, DataType /*type*/) const { return function == Intrinsic::sigmoid; }

Code Dialect::vector(DataType type, const std::vector<Code>& lanes) {
  return {fmt::format("{}({})", type_name(type), listed(lanes, kLongestLaneList))};
}

Code Dialect::lane(const Code& vector, int position) { return postfix(vector, fmt::format(".{}", "xyzw"[position])); }

Code Dialect::load(const Load& load, const Code& element) {
  const DataType type = access_type(load.buffer, load.indices);
  if (type == load.buffer->type) return element;
  return prefix("*", cast_to(pointer_type(type, load.buffer->scope, false), prefix("&", element)));
}

Code Dialect::store(const Store& store, const Code& element, const Code& value) {
  const DataType type = store.value.type();
  if (type == store.buffer->type) return {fmt::format("{} = {}", element, value)};
  const Code address = cast_to(pointer_type(type, store.buffer->scope, true), prefix("&", element));
  return {fmt::format("{} = {}", prefix("*", address), value)};
}

std::string_view Dialect::address_space(Scope /*scope*/) const { return ""; }

Code Dialect::in_peer(const Code& /*pointer*/, const Code& /*rank*/) {
  throw ProgramError("{} has no clusters", language());
}

Declaration Dialect::view(const Buffer& buffer, bool is_written, const std::string& name, const Code& storage,
                          const std::optional<Code>& offset) {
  const std::string type = pointer_type(buffer->type, buffer->scope, is_written);
  const Code start = cast_to(type, storage);
  return {fmt::format("{} {} = {}", type, name, offset ? infix(start, "+", *offset) : start)};
}

std::vector<Code> Dialect::failure(const std::string& /*message*/) {
  throw ProgramError("{} has no `assert` inside a kernel", language())
      .help("assert a condition of the sizes, outside the loops that are bound to threads");
}

void Dialect::define(std::string definition) {
  if (std::ranges::find(definitions_, definition) == definitions_.end()) definitions_.push_back(std::move(definition));
}

void Dialect::define_function(std::string_view signature, std::string_view body) {
  define(fmt::format("{}{} {{\n  {}\n}}\n", helper_qualifiers(), signature, body));
}

std::string Dialect::definitions() const {
  std::string text;
  for (const std::string& definition : definitions_) text += definition + "\n";
  return text;
}

DataType Dialect::held_as(DataType type) {
  if (type.bits >= 32 || (type.is_scalar() && !type.is_float())) return type;
  return type.bytes() <= 4 ? uint_type(8 * type.bytes()) : kUInt32.with_lanes(type.bytes() / 4);
}

std::string Dialect::aliasing_name(DataType type) {
  if (held_as(type).is_vector() || type.bytes() == 1) return type_name(type);
  define(fmt::format("typedef {0} __attribute__((may_alias)) any_{0};\n", type_name(type)));
  return "any_" + type_name(type);
}

std::string Dialect::pointer_type(DataType pointee, Scope scope, bool is_written) {
  return fmt::format("{}{}{}*", address_space(scope), is_written ? "" : "const ", pointee_name(pointee));
}

std::string Dialect::array(const Buffer& buffer, const std::string& name) {
  const auto count = as_int(buffer->shape.front());
  if (!count) broken("a kernel's allocations have constant sizes");
  return fmt::format("{} {}[{}]", type_name(buffer->type), name, std::max<int64_t>(*count, 1));
}

}  // namespace treadle::c
