#include "driver/recipe.h"

#include "driver/check_bounds.h"
#include "driver/check_nesting.h"
#include "driver/in_place.h"
#include "ir/verify.h"
#include "rules/automatic.h"

namespace treadle {

void check_program(const Function& function) {
  verify(function);
  check_nesting(function);
  check_bounds(function);
}

std::vector<Assumptions> Recipe::variants() const { return assumptions_for(function, interface, needs_schedule); }

Lowered Recipe::lowered(const Assumptions& assumptions, FunctionRef<Function(const Function&)> schedule,
                        const PassObserver& observer) const {
  const SiteScope here(function.site);
  Interface specialized_interface = interface;
  const Function scheduled = schedule(specialize(function, assumptions, specialized_interface));
  if (observer) observer("schedule", scheduled);
  return lower(scheduled, specialized_interface, target, {assumptions.has_small_sizes, options.verifies, observer});
}

Recipe recipe_for(Function function, const Target& target, const CompileOptions& options) {
  check_program(function);
  Recipe recipe{.target = target, .options = options};
  const bool is_plain = !has_schedule(function);
  for (const UsersRule& rule : std::exchange(recipe.options.rules, {})) {
    if (!is_plain) break;
    if (std::optional<Function> scheduled = rule.apply(function)) {
      scheduled->name = function.name;
      function = std::move(*scheduled);
      check_program(function);
      recipe.scheduled_by = rule.name;
      break;
    }
    recipe.declined_by.push_back(rule.name);
  }
  recipe.needs_schedule = options.auto_schedule && is_plain && recipe.scheduled_by.empty();
  recipe.function = recipe.needs_schedule ? fuse_producers(function, recipe.target) : function;
  recipe.interface = interface_of(function);
  recipe.interface.signature.in_place = in_place_pairs(recipe.function);
  return recipe;
}

}  // namespace treadle
