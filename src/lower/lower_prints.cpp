// Gives every `printf` a canonical format, and values that are all int64, uint64 or float64. A target that lacks one of
// those gets its 32-bit type instead.
//
//   printf("%s %hhx %g", "at", i8, f16)   =>   printf("at %llx %g", uint64(uint8(i8)), float64(f16))

#include <utility>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/passes.h"
#include "support/print_format.h"

namespace treadle {
namespace {

constexpr size_t kMostValuesOnGpus = 32;

Expr widened(const Expr& value, const Conversion& conversion, const Target& target) {
  const int whole_bits = target.has_int64 || value.type().bits == 64 ? 64 : 32;
  if (conversion.takes_float())
    return cast(target.has_float64 || value.type() == kFloat64 ? kFloat64 : kFloat32, value);
  if (conversion.takes_unsigned()) return cast(uint_type(whole_bits), cast(uint_type(value.type().bits), value));
  return cast(int_type(whole_bits), value);
}

Expr canonical(const Call& print, const Target& target) {
  const PrintFormat written = PrintFormat::parse(print.operands[0].as<StringImm>()->value);
  PrintFormat format;
  std::vector<Expr> values;
  auto next = print.operands.begin();
  for (Conversion conversion : written.conversions) {
    const Expr& value = *++next;
    format.ending += conversion.before;
    if (const auto* text = value.as<StringImm>()) {
      format.ending += conversion.applied_to(text->value.c_str());
      continue;
    }
    if (value.type() == kUInt64 && (conversion.letter == 'd' || conversion.letter == 'i')) conversion.letter = 'u';
    conversion.before = std::exchange(format.ending, {});
    values.push_back(widened(value, conversion, target));
    format.conversions.push_back(std::move(conversion));
  }
  format.ending += written.ending;
  if (target.is_gpu() && values.size() > kMostValuesOnGpus) {
    throw ProgramError("on a GPU `printf` takes at most {} numbers, not {}", kMostValuesOnGpus, values.size())
        .help("print them in several calls");
  }
  values.insert(values.begin(), StringImm{to_string(format)});
  return call(Intrinsic::print, std::move(values));
}

}  // namespace

Function lower_prints(const Function& function, const Target& target) {
  Function result = function;
  result.body = rewrite(function.body, [&](const Call& node) {
    return node.intrinsic == Intrinsic::print ? std::optional(canonical(node, target)) : std::nullopt;
  });
  return result;
}

}  // namespace treadle
