// What the passes that deal in GPU threads share.

#pragma once

#include "ir/function.h"
#include "support/function_ref.h"

namespace treadle {

Stmt block_barrier();
bool is_block_barrier(const Stmt& stmt);

/// Applies `change` to each outermost loop over GPU blocks or threads. Each of these becomes one kernel.
Function rewrite_thread_nests(const Function& function, FunctionRef<Stmt(const Stmt&)> change);

/// Moves the branches that only some threads take inside the barriers that they hold, since every thread of a block
/// must reach each barrier and `all_reduce`. Throws ProgramError for a barrier in a loop that threads run different
/// numbers of times.
///
///   if tx < 16:              if tx < 16: a()
///     a()            =>      cta_sync()
///     cta_sync()             if tx < 16: b()
///     b()
Stmt make_barriers_uniform(const Launch& launch, std::string_view need = "the threads of a block need a barrier here");

}  // namespace treadle
