#include "driver/tunable.h"

#include <algorithm>

#include "rules/automatic.h"

namespace treadle {

Tunable::Tunable(const Function& function, const Target& target, const std::map<std::string, int64_t>& sizes,
                 bool verifies) {
  const SiteScope here(function.site);
  recipe_ = recipe_for(function, resolve(target), {.verifies = verifies});
  const auto holds = [&](const auto& multiple) {
    const auto size = sizes.find(multiple.first.name());
    return size != sizes.end() && size->second % multiple.second == 0;
  };
  const std::vector<Assumptions> variants = recipe_.variants();
  assumptions_ = *std::ranges::find_if(
      variants, [&](const Assumptions& each) { return std::ranges::all_of(each.multiples, holds); });
}

Function Tunable::schedule(const RuleChoices& choices, Offers& offers) const {
  const SiteScope here(recipe_.function.site);
  Interface interface = recipe_.interface;
  const Function function = specialize(recipe_.function, assumptions_, interface);
  if (!recipe_.needs_schedule) return function;
  return schedule_stages({function, recipe_.target, choices, &offers, scope_of(assumptions_)});
}

runtime::Module Tunable::build(const RuleChoices& choices) const {
  Recipe recipe = recipe_;
  recipe.options.choices = choices;
  return compile_variant(recipe, assumptions_);
}

}  // namespace treadle
