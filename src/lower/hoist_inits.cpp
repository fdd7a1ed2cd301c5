// Moves each reduction's init to before its outermost reduction loop, as arith/inits.h shows.
//
// Refuses: a reduction loop whose iterations run at once.

#include "arith/inits.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/passes.h"

namespace treadle {

Function hoist_inits(const Function& function, const Target& /*target*/) {
  VarMap<Stmt> reduced_by;
  walk(function.body, [&](const Stmt& stmt) {
    if (const auto* block = stmt.as<Block>()) {
      for (const Var& var : reduction_variables(*block)) reduced_by[var] = stmt;
    }
    const auto* loop = stmt.as<For>();
    if (!loop || !reduced_by.contains(loop->var) || is_constant(loop->extent, 1)) return;
    if (loop->kind == LoopKind::serial || loop->kind == LoopKind::unrolled) return;
    const Stmt& block = reduced_by[loop->var];
    throw ProgramError(stmt.site(), "the iterations of loop `{}` cannot run at once", loop->var)
        .note(block.site(), "block `{}` reduces over it, and reductions across threads or lanes are not supported",
              block.as<Block>()->name)
        .help("make `{}` a serial or unrolled loop", loop->var);
  });
  Function result = function;
  result.body = separate_inits(function.body);
  return result;
}

}  // namespace treadle
