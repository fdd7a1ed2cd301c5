#include "codegen/llvm/inline_math.h"

#include "ir/operators.h"

namespace treadle::cpu {
namespace {

/// Written in e^-|x|, which cannot overflow.
Expr sigmoid(const Expr& x) {
  const Expr one = float_constant(x.type(), 1);
  const Expr small = call(Intrinsic::exp, {-call(Intrinsic::abs, {x})});
  return binary(BinaryOp::div, select(lt(x, 0), small, one), small + one);
}

}  // namespace

std::optional<Expr> inline_math(const Call& node, const Processor& /*processor*/) {
  if (node.intrinsic == Intrinsic::sigmoid) return sigmoid(node.operands[0]);
  return std::nullopt;
}

}  // namespace treadle::cpu
