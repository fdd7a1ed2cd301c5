// A contraction with few tiles and a long depth has several blocks each sum a part of it. A second kernel adds those up
// in order, so that every run gives the same bits, and runs the epilogue.

#pragma once

#include "rules/contraction.h"
#include "support/function_ref.h"

namespace treadle {

/// A kernel that is the epilogue alone. `total` may use its axes.
Stmt run_epilogue(const Epilogue& epilogue, const Expr& total, const RuleContext& context, Analyzer& analyzer);

/// `make` gives the kernel that sums only `part` of the depth. If there are several parts, its contraction has that as
/// the first of the batch's axes, and an epilogue that just stores an `accumulator`.
Stmt sum_in_parts(Contraction sums, int64_t parts, DataType accumulator, const RuleContext& context, Analyzer& analyzer,
                  FunctionRef<Stmt(const Contraction&, const Expr& part)> make);

}  // namespace treadle
