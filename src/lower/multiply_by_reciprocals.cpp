// A GPU has no integer divider. Where a kernel divides an index by a size, the host works out the size's reciprocal.
//
//   with kernel():                     reciprocal = 2**62 // n + 1
//     ... truncdiv(i, n) ...     =>    with kernel():
//                                        ... (i * reciprocal) >> 62 ...
//
// With i and n in [0, 2**31), the product is too large by less than 2**-31 < 1 / n, so the quotient is exact.
// Needs: narrowed indices, and signed arithmetic that does not overflow.

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/passes.h"

namespace treadle {
namespace {

constexpr int kFractionBits = 62;
constexpr int kWordBits = 32;

class DivisionRewriter : public Rewriter {
 public:
  DivisionRewriter(Launch launch, const VarSet& host_sizes, Analyzer& analyzer)
      : launch_(std::move(launch)), host_sizes_(host_sizes), analyzer_(analyzer) {}

  Stmt run() {
    launch_.body = (*this)(launch_.body);
    Stmt result = launch_;
    for (const Reciprocal& reciprocal : reciprocals_) {
      const Expr value = binary(BinaryOp::div, int64(int64_t{1} << kFractionBits), maximum(reciprocal.divisor, 1)) + 1;
      result = Let{reciprocal.high, cast(kUInt32, binary(BinaryOp::shift_right, value, kWordBits)),
                   Let{reciprocal.low, cast(kUInt32, value), result}};
    }
    return result;
  }

 private:
  struct Reciprocal {
    Expr divisor;
    Var high{"reciprocal_high", kUInt32};
    Var low{"reciprocal_low", kUInt32};
  };

  Expr rewrite(const Expr& expr) override {
    const auto* node = expr.as<Binary>();
    if (!node || !is_division(node->op) || !is_index_by_size(*node)) return rewrite_children(expr);
    const auto has_divisor = [&](const Reciprocal& known) { return identical(known.divisor, node->b); };
    auto reciprocal = std::ranges::find_if(reciprocals_, has_divisor);
    if (reciprocal == reciprocals_.end()) reciprocal = reciprocals_.insert(reciprocal, {node->b});
    const Reciprocal factors = *reciprocal;

    const Expr dividend = (*this)(node->a);
    const Expr wide = cast(kUInt64, cast(kUInt32, dividend));
    const Expr upper = wide * factors.high + binary(BinaryOp::shift_right, wide * factors.low, kWordBits);
    const Expr quotient = cast(kInt32, binary(BinaryOp::shift_right, upper, kFractionBits - kWordBits));
    return node->op == BinaryOp::div ? quotient : dividend - quotient * node->b;
  }

  bool is_index_by_size(const Binary& division) {
    if (division.a.type() != kInt32 || division.a.effect() != Effect::none || !is_speculatable(division.b))
      return false;
    const VarSet variables = variables_in(division.b);
    return !variables.empty() && std::ranges::includes(host_sizes_, variables) &&
           analyzer_.can_prove(both(ge(division.a, 0), ge(division.b, 0)));
  }

  Launch launch_;
  const VarSet& host_sizes_;
  Analyzer& analyzer_;
  std::vector<Reciprocal> reciprocals_;
};

/// Finds the variables that the host computes from symbolic sizes alone.
class HostSizes : public Visitor {
 public:
  VarSet sizes;

 private:
  void visit(const Expr& /*expr*/) override {}
  void visit(const Stmt& stmt) override {
    const auto* let = stmt.as<Let>();
    if (let && let->var.type().is_signed() && is_speculatable(let->value) &&
        std::ranges::includes(sizes, variables_in(let->value))) {
      sizes.insert(let->var);
    }
    if (!stmt.as<Launch>()) visit_children(stmt);
  }
};

}  // namespace

Function multiply_by_reciprocals(const Function& function, const Target& target) {
  HostSizes host;
  host.sizes = layout_variables(function);
  if (!target.is_gpu() || !target.has_int64 || host.sizes.empty()) return function;
  host(function.body);
  Analyzer analyzer(function, Arithmetic::indices);
  analyzer.bind_all(function.body);
  Function result = function;
  result.body = rewrite(function.body, [&](const Launch& launch) -> std::optional<Stmt> {
    return DivisionRewriter(launch, host.sizes, analyzer).run();
  });
  return result;
}

}  // namespace treadle
