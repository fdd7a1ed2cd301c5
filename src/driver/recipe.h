// What all the variants of one compiled function are made from.

#pragma once

#include "driver/compile.h"
#include "driver/variants.h"
#include "support/function_ref.h"

namespace treadle {

struct Recipe {
  Function function;
  bool needs_schedule = false;
  Interface interface;
  Target target;
  CompileOptions options;
  /// The names of the user's rules that declined the function, and of the one that took it, if any did.
  std::vector<std::string> declined_by;
  std::string scheduled_by;

  std::vector<Assumptions> variants() const;

  /// Specialises the function, hands it to `schedule`, and lowers what comes back.
  Lowered lowered(const Assumptions& assumptions, FunctionRef<Function(const Function&)> schedule,
                  const PassObserver& observer) const;
};

/// Throws ProgramError if the function is ill-formed, nests too deeply or is certain to leave its buffers.
void check_program(const Function& function);

/// Checks the function, and offers it to the user's rules if it has no schedule.
Recipe recipe_for(Function function, const Target& target, const CompileOptions& options);

/// A module of that one variant, which refuses the calls that need another. It does not use the cache.
runtime::Module compile_variant(const Recipe& recipe, const Assumptions& assumptions);

}  // namespace treadle
