// One function as a tuner sees it.

#pragma once

#include "driver/recipe.h"

namespace treadle {

/// It has only the variant that calls with the example's sizes take. The others keep their defaults.
class Tunable {
 public:
  Tunable(const Function& function, const Target& target, const std::map<std::string, int64_t>& sizes, bool verifies);

  const runtime::Signature& signature() const { return recipe_.interface.signature; }

  /// Runs the rules and nothing after them. Choices that give the same function give the same code.
  Function schedule(const RuleChoices& choices, Offers& offers) const;

  /// Leaves the cache alone. What is beyond the device's limits is refused before any code is generated.
  runtime::Module build(const RuleChoices& choices) const;

 private:
  Recipe recipe_;
  Assumptions assumptions_;
};

}  // namespace treadle
