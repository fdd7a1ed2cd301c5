// Writes out `unrolled` loops, so that each copy is simplified with its own index.
//
//   for i in T.unroll(2):       =>      B[0] = A[0]
//     B[i] = A[i]                       B[1] = A[1]
//
// Serial loops under an `unroll_steps` hint that are short enough become `unrolled`. A hint of 1 stays, and asks
// the back end not to unroll the loop either.
// Leaves alone, as a request to the back end: those, and loops that have many statements or that jump.
// Makes serial: a loop whose code would grow too large.

#include <algorithm>

#include "ir/code_size.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/passes.h"

namespace treadle {
namespace {

/// Of statements from one loop nest, and of iterations that a back end is asked to unroll.
constexpr int64_t kMostCopies = 1024;
/// Of one nest, once we and the back end have unrolled it.
constexpr int64_t kLargestNest = 8 * kLargeCodeSize;
/// Of iterations in a nest of `unrolled` loops. More is surely a mistake.
constexpr int64_t kMostRequested = 1 << 16;
constexpr int64_t kUnbounded = int64_t{1} << 31;

class Unroller : public Rewriter {
 private:
  /// Of some text, as it has been rewritten.
  struct Measures {
    int64_t statements = 0;
    int64_t steps = 0;      ///< the stores that it runs
    int64_t size = 0;       ///< its code size, with every lane and unrolled iteration written out
    int64_t requested = 1;  ///< the most copies of a statement that the program asks for
  };

  Expr rewrite(const Expr& expr) override {
    so_far_.size += code_size(expr) * expr.type().lanes;
    return expr;
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (!stmt.as<For>()) {
      if (!stmt.as<Seq>()) ++so_far_.statements;
      if (stmt.as<Store>()) ++so_far_.steps;
      return rewrite_children(stmt);
    }
    For loop = *stmt.as<For>();
    const int outer_limit = step_limit_;
    if (loop.unroll_steps != 0) step_limit_ = loop.unroll_steps;
    if (loop.unroll_steps != 1) loop.unroll_steps = 0;
    const Measures before = std::exchange(so_far_, {});
    loop.body = (*this)(loop.body);
    const Measures body = std::exchange(so_far_, before);

    const int64_t trips = std::clamp<int64_t>(as_int(loop.extent).value_or(kUnbounded), 0, kUnbounded);
    const auto repeated = [&](int64_t count) {
      return std::min(std::clamp<int64_t>(count, 1, kUnbounded) * trips, kUnbounded);
    };
    const bool is_requested = loop.kind == LoopKind::unrolled && as_int(loop.extent);
    so_far_.requested = std::max(so_far_.requested, is_requested ? repeated(body.requested) : body.requested);
    if (so_far_.requested > kMostRequested) {
      throw ProgramError("unrolling loop `{}` would make more than {} copies of a statement", loop.var, kMostRequested)
          .help("split the loop, and unroll only its inner part");
    }

    const bool is_small = trips <= kMostCopies && (trips <= 1 || repeated(body.size) <= kLargestNest);
    if (loop.kind == LoopKind::unrolled && !is_small) loop.kind = LoopKind::serial;
    const bool expands =
        loop.kind == LoopKind::unrolled && repeated(body.statements) <= kMostCopies && !jumps_out(loop.body);
    if (loop.kind == LoopKind::serial && is_small && repeated(body.steps) <= step_limit_)
      loop.kind = LoopKind::unrolled;
    step_limit_ = outer_limit;

    const bool is_vector = loop.kind == LoopKind::vectorized;
    so_far_.statements += expands ? body.statements * trips : body.statements;
    so_far_.steps += is_vector ? body.steps : repeated(body.steps);
    so_far_.size +=
        (is_vector && trips <= kMostCopies) || loop.kind == LoopKind::unrolled ? repeated(body.size) : body.size;
    if (!expands) return loop;
    std::vector<Stmt> copies;
    for (int64_t trip = 0; trip < trips; ++trip) {
      copies.push_back(fresh_copy(loop.body, {{loop.var, constant(loop.var.type(), trip)}}));
    }
    return sequence(copies);
  }

  int step_limit_ = 0;
  Measures so_far_;  // within the current loop
};

}  // namespace

Function unroll_loops(const Function& function, const Target& /*target*/) { return Unroller()(function); }

}  // namespace treadle
