// Writes out `unrolled` loops, so that each copy is simplified with its own index.
//
//   for i in T.unroll(2):       =>      B[0] = A[0]
//     B[i] = A[i]                       B[1] = A[1]
//
// Serial loops under an `unroll_steps` hint that are short enough become `unrolled`.
// Leaves alone, as a request to the back end: those, and loops that would grow too large or that jump.

#include <algorithm>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/passes.h"

namespace treadle {
namespace {

/// Of statements from one loop nest, and of iterations that a back end is asked to unroll.
constexpr int64_t kMostCopies = 1024;

class Unroller : public Rewriter {
 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    if (!stmt.as<For>()) {
      if (!stmt.as<Seq>()) ++statements_;
      if (stmt.as<Store>()) ++steps_;
      return rewrite_children(stmt);
    }
    For loop = *stmt.as<For>();
    const int outer_limit = step_limit_;
    if (loop.unroll_steps != 0) step_limit_ = std::exchange(loop.unroll_steps, 0);
    const int64_t outer_statements = std::exchange(statements_, 0);
    const int64_t outer_steps = std::exchange(steps_, 0);
    loop.body = (*this)(loop.body);

    const int64_t trips = std::clamp<int64_t>(as_int(loop.extent).value_or(kUnbounded), 0, kUnbounded);
    const int64_t steps = std::min(std::max<int64_t>(steps_, 1) * trips, kUnbounded);
    const bool expands = loop.kind == LoopKind::unrolled && std::max<int64_t>(statements_, 1) * trips <= kMostCopies &&
                         !jumps_out(loop.body);
    if (loop.kind == LoopKind::serial && steps <= step_limit_) loop.kind = LoopKind::unrolled;
    if (loop.kind == LoopKind::unrolled && trips > kMostCopies) loop.kind = LoopKind::serial;

    statements_ = outer_statements + statements_ * (expands ? trips : 1);
    steps_ = outer_steps + (loop.kind == LoopKind::vectorized ? steps_ : steps);
    steps_ = std::min(steps_, kUnbounded);
    step_limit_ = outer_limit;
    if (!expands) return loop;
    std::vector<Stmt> copies;
    for (int64_t trip = 0; trip < trips; ++trip) {
      copies.push_back(fresh_copy(loop.body, {{loop.var, constant(loop.var.type(), trip)}}));
    }
    return sequence(copies);
  }

  static constexpr int64_t kUnbounded = int64_t{1} << 31;

  int step_limit_ = 0;
  int64_t statements_ = 0;  // in the text rewritten so far, within the current loop
  int64_t steps_ = 0;       // stores that it runs
};

}  // namespace

Function unroll_loops(const Function& function, const Target& /*target*/) { return Unroller()(function); }

}  // namespace treadle
