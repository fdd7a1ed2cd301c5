// The schedule that a function gets if it has none.

#pragma once

#include <functional>

#include "rules/stage.h"
#include "support/function_ref.h"

namespace treadle {

/// Whether the function is to be compiled as written: a primitive was applied to it, a loop has a kind or an
/// annotation, a block's binding is more than a loop variable, or it places threads or shared memory itself.
bool has_schedule(const Function& function);

/// A GPU takes no prefetch, and one that stayed would keep its loops in one thread.
Function without_idle_hints(const Function& function, const Target& target);

/// Idle hints go first, since they would keep a producer from being fused.
Function fuse_producers(const Function& function, const Target& target);

/// What became of some neighbouring stages.
struct Decision {
  static constexpr std::string_view kFallback = "fallback";
  using Notes = std::vector<std::pair<std::string, std::string>>;

  std::span<const Stage> stages;
  std::string rule;
  Notes facts;
  Notes declined;  ///< each rule that was tried before, and its reason
  Stmt body;
};

/// Schedules each stage by the first rule that fits it. Producers should have been fused. Loops that are bound to
/// blocks stay so, and a stage with other loops of a kind is left to the fallback. `observer` may change the bodies.
Function schedule_stages(const RuleContext& context, const std::function<void(Decision&)>& observer = {});

/// A function's stages are the statements under its opening declarations, lets and root block. `change` gives the new
/// stages, and may remove from `temporaries`, the compact buffers allocated there, those that they no longer use.
Function rewrite_stages(const Function& function,
                        FunctionRef<std::vector<Stmt>(std::vector<Stmt> stages, BufferSet& temporaries)> change);

}  // namespace treadle
