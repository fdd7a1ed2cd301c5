#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

/// Values for the parameters of rules, by name. A tuner sets these; nobody else needs to.
using RuleChoices = std::map<std::string, int64_t, std::less<>>;

/// What a rule may look at besides the statement that it schedules.
struct RuleContext {
  const Function& function;
  const Target& target;
  const RuleChoices& choices;

  /// The value of a rule's parameter, which is positive: `heuristic` unless another has been chosen.
  int64_t choose(std::string_view name, int64_t heuristic) const {
    const auto chosen = choices.find(name);
    return chosen == choices.end() || chosen->second <= 0 ? heuristic : chosen->second;
  }
};

}  // namespace treadle
