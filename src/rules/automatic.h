// The schedule that a function gets if it has none.

#pragma once

#include "rules/context.h"
#include "support/function_ref.h"

namespace treadle {

/// Whether the function is to be compiled as written: a primitive was applied to it, a loop has a kind or an
/// annotation, a block's binding is more than a loop variable, or it places threads or shared memory itself.
bool has_schedule(const Function& function);

Function fuse_producers(const Function& function);

/// Schedules each stage by the first rule that fits it. Producers should have been fused.
Function schedule_stages(const RuleContext& context);

/// A function's stages are the statements under its opening declarations, lets and root block. `change` gives the new
/// stages, and may remove from `temporaries`, the compact buffers allocated there, those that they no longer use.
Function rewrite_stages(const Function& function,
                        FunctionRef<std::vector<Stmt>(std::vector<Stmt> stages, BufferSet& temporaries)> change);

}  // namespace treadle
