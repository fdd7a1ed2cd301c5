#include "codegen/vulkan/drivers.h"

#include <array>
#include <cmath>

#include "codegen/math/reals.h"
#include "ir/traverse.h"
#include "runtime/vulkan/spirv.h"

namespace treadle::vulkan {
namespace {

/// Well short of lavapipe's limit.
constexpr double kFewIterations = 30'000;
/// Of the loops in one call of a math function. The remainder of two float64 values has the most.
constexpr double kIterationsInCall = 200;
constexpr int64_t kMostUnrolledStores = 64;
constexpr size_t kLongestChain = 16;
/// It follows 80 levels. The rest are for the functions that a kernel calls.
constexpr size_t kDeepestOnLavapipe = 72;

bool is_zero(const Expr& value) {
  const auto* number = value.as<FloatImm>();
  return number && number->value == 0;
}

Expr times_zero(const Expr& x, const Expr& zero) {
  const Expr sign = std::signbit(zero.as<FloatImm>()->value) ? -x : x;
  return select(call(Intrinsic::isfinite, {x}), math::with_sign_of(sign, zero), math::real(x, math::kNaN));
}

/// Only minus zero changes. It is told by its bits, or the driver would see through this too.
Expr plus_zero(const Expr& x, const Expr& zero) {
  if (std::signbit(zero.as<FloatImm>()->value)) return x;
  const DataType word = int_type(x.type().bits);
  return as(x.type(), select(eq(as(word, x), min_value(word)), constant(word, 0), as(word, x)));
}

std::optional<Expr> pinned(const Binary& node) {
  if (!node.a.type().is_float()) return std::nullopt;
  const std::array orders{std::pair(node.b, node.a), std::pair(node.a, node.b)};
  for (const auto& [term, other] : orders) {
    if (node.op == BinaryOp::mul && is_zero(term)) return times_zero(other, term);
    if (node.op == BinaryOp::add && is_zero(term)) return plus_zero(other, term);
  }
  if (node.op != BinaryOp::add) return std::nullopt;
  for (const auto& [term, other] : orders) {
    const auto* product = term.as<Binary>();
    if (product && product->op == BinaryOp::mul) return call(Intrinsic::fma, {product->a, product->b, other});
  }
  return std::nullopt;
}

class IterationCounter : public Visitor {
 public:
  double total = 0;

 private:
  void visit(const Expr& expr) override {
    if (const auto* call = expr.as<Call>()) {
      const bool is_circular = call->intrinsic >= Intrinsic::sin && call->intrinsic <= Intrinsic::tan;
      if (is_circular || call->intrinsic == Intrinsic::fmod) total += repeats_ * kIterationsInCall;
    }
    visit_children(expr);
  }

  void visit(const Stmt& stmt) override {
    const double outer = repeats_;
    if (const auto* loop = stmt.as<For>(); loop || stmt.as<While>()) {
      const std::optional<int64_t> extent = loop ? as_int(loop->extent) : std::nullopt;
      repeats_ *= extent ? static_cast<double>(std::max<int64_t>(*extent, 0)) + 1 : math::kInfinity;
      total += repeats_;
    }
    visit_children(stmt);
    repeats_ = outer;
  }

  double repeats_ = 1;
};

class ChainCutter : public Rewriter {
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    std::vector<If> links;
    Stmt last = stmt;
    for (; last.as<If>(); last = links.back().otherwise) links.push_back(*last.as<If>());
    if (links.size() <= kLongestChain) return rewrite_children(stmt);

    const Buffer flag({.name = "undecided", .type = kBool, .shape = {int64(1)}, .scope = Scope::local});
    const std::vector<Expr> only{constant(kInt32, 0)};
    const auto set = [&](bool value) -> Stmt { return Store{flag, only, boolean(value)}; };
    std::vector<Stmt> parts{set(true)};
    for (size_t start = 0; start < links.size(); start += kLongestChain) {
      const size_t end = std::min(start + kLongestChain, links.size());
      Stmt part = end == links.size() ? (*this)(last) : set(true);
      for (size_t i = end; i-- > start;) part = If{links[i].condition, (*this)(links[i].then), part};
      parts.emplace_back(If{Load{flag, only}, sequence({set(false), part})});
    }
    return Allocate{flag, sequence(parts)};
  }
};

}  // namespace

Stmt pin_float_arithmetic(const Stmt& root) {
  return rewrite(root, [](const Binary& node) { return pinned(node); });
}

Stmt cut_chains(const Stmt& root) { return ChainCutter()(root); }

bool may_loop_long(const Stmt& root) {
  IterationCounter counter;
  counter(root);
  return counter.total > kFewIterations;
}

Stmt limit_unrolling(const Stmt& root) {
  return rewrite(root, [](const For& loop) -> std::optional<Stmt> {
    if (loop.kind != LoopKind::unrolled) return std::nullopt;
    int64_t stores = 0;
    walk(loop.body, [&](const Store&) { ++stores; }, [&](const For&) { stores += kMostUnrolledStores + 1; });
    if (stores * as_int(loop.extent).value_or(1) <= kMostUnrolledStores) return std::nullopt;
    For serial = loop;
    serial.kind = LoopKind::serial;
    return serial;
  });
}

void check_nesting_for_lavapipe(const runtime::vulkan::Shader& shader) {
  namespace spirv = runtime::vulkan::spirv;
  std::vector<uint32_t> ends;  // the label that ends each open branch or loop
  size_t returns = 0;          // what follows one becomes a branch
  for (const auto& [opcode, operands] : spirv::instructions(shader.code)) {
    if (opcode == spirv::kSelectionMerge || opcode == spirv::kLoopMerge) ends.push_back(operands[0]);
    if (opcode == spirv::kLabel && !ends.empty() && ends.back() == operands[0]) ends.pop_back();
    if (opcode == spirv::kReturn) returns = ends.empty() ? 0 : returns + 1;
    if (ends.size() + returns <= kDeepestOnLavapipe) continue;
    throw ProgramError("the branches and loops of kernel `{}` nest more than {} deep, which lavapipe cannot follow",
                       shader.name, kDeepestOnLavapipe)
        .help("nest them less deeply, or use another driver. Each `return` or `assert` counts as a level");
  }
}

}  // namespace treadle::vulkan
