#include "lower/tensor_maps.h"

#include <algorithm>

#include "ir/calls.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/substitute.h"
#include "ir/tensor_operand.h"
#include "ir/traverse.h"

namespace treadle {
namespace {

class MapExtractor : public Rewriter {
 public:
  MapExtractor(const VarMap<runtime::Slot>& slots, std::vector<runtime::TensorMapSpec>& specs)
      : slots_(slots), specs_(specs) {}

 private:
  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* let = stmt.as<Let>()) values_[let->var] = substitute(let->value, values_);
    return rewrite_children(stmt);
  }

  Expr rewrite(const Expr& expr) override {
    if (!is_call_of(expr, Intrinsic::tensor_map)) return rewrite_children(expr);
    const Expr whole = substitute(expr, values_);
    const auto number =
        std::ranges::find_if(maps_, [&](const Expr& map) { return identical(map, whole); }) - maps_.begin();
    const TensorMapCall map = TensorMapCall::from(*whole.as<Call>());
    if (number == std::ssize(maps_)) {
      maps_.push_back(whole);
      specs_.push_back(spec_of(map));
    }
    const AddressOf start{map.data.as<AddressOf>()->buffer, {constant(kInt32, 0)}};
    return call(Intrinsic::tensor_map_parameter, {start, constant(kInt32, number)});
  }

  runtime::TensorMapSpec spec_of(const TensorMapCall& map) const {
    const AddressOf& start = *map.data.as<AddressOf>();
    const Buffer& buffer = start.buffer;
    const auto formula = [&](const Expr& value) {
      if (auto result = to_formula(substitute(value, values_), slots_)) return std::move(*result);
      throw ProgramError("the tensor map of `{}` is made before the kernel starts, so it cannot depend on `{}`", buffer,
                         value)
          .help("describe the whole tensor, and choose the part by the copy's coordinates");
    };
    if (!slots_.contains(buffer->data))
      throw ProgramError("TMA cannot reach `{}`, which is not in global memory", buffer);
    runtime::TensorMapSpec spec{.name = buffer->name,
                                .type = buffer->type,
                                .storage = slots_.at(buffer->data),
                                .byte_offset = formula(element_offset(start) * buffer->type.bytes()),
                                .box = map.box,
                                .steps = map.steps,
                                .swizzle_bytes = map.swizzle_bytes,
                                .l2_promotion = map.l2_promotion,
                                .fills_nan = map.fills_nan};
    std::ranges::transform(map.extents, std::back_inserter(spec.extents), formula);
    std::ranges::transform(map.byte_strides, std::back_inserter(spec.byte_strides), formula);
    return spec;
  }

  const VarMap<runtime::Slot>& slots_;
  std::vector<runtime::TensorMapSpec>& specs_;
  std::vector<Expr> maps_;
  VarMap<Expr> values_;  // of the kernel's own lets, which the host must work out for itself
};

}  // namespace

Stmt extract_tensor_maps(const Stmt& body, const VarMap<runtime::Slot>& slots,
                         std::vector<runtime::TensorMapSpec>& specs) {
  walk(body, [](const Call& call) {
    if (call.intrinsic != Intrinsic::tensor_map_parameter) return;
    throw ProgramError("`{}` appears only in lowered kernels", call.intrinsic).help("pass the tensor map itself");
  });
  return calls(body, Intrinsic::tensor_map) ? MapExtractor(slots, specs)(body) : body;
}

}  // namespace treadle
