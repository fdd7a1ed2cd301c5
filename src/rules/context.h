// What a rule may look at, and how it shows its parameters to a tuner.

#pragma once

#include <span>

#include "ir/function.h"
#include "support/function_ref.h"
#include "target/target.h"

namespace treadle {

/// Values for the parameters of rules. A full name, such as "2.threads", is that of one kernel's parameter, and its
/// value counts only if the rule offers it, so a stored one does no harm. A bare name, such as "threads", sets every
/// parameter so called to any value, for tests and experiments.
using RuleChoices = std::map<std::string, int64_t, std::less<>>;

/// What the rules offered while they scheduled a function, by full names.
struct Offers {
  struct Parameter {
    int64_t value;
    std::vector<int64_t> values;
  };
  std::map<std::string, Parameter> parameters;
  /// For each ranking of whole tilings, the best first.
  std::vector<std::vector<RuleChoices>> rankings;
};

struct RuleContext {
  using Settings = std::vector<std::pair<std::string_view, int64_t>>;

  const Function& function;
  const Target& target;
  const RuleChoices& choices;
  Offers* offers = nullptr;
  /// What makes a name full. With none, nothing can be tuned.
  std::optional<std::string> scope = "";

  /// The value of a rule's parameter, which is positive: `heuristic` unless another has been chosen. `others` are the
  /// values worth trying. Each must give a right result, or be refused.
  int64_t choose(std::string_view name, int64_t heuristic, const std::vector<int64_t>& others = {}) const;

  /// For parameters that a cost model settles together: the position of the cheapest option, among those whose
  /// settings are nearest to what has been chosen. The cheaper options are offered. There must be one.
  size_t choose_cheapest(std::span<const double> costs, FunctionRef<Settings(size_t)> settings_of) const;

  /// For a kernel whose parameters are apart from those of its neighbours.
  RuleContext within(std::string_view part) const;
  /// For a small kernel that only serves another.
  RuleContext untuned() const;
};

/// Those in [least, most]. `least` must be one.
std::vector<int64_t> powers_of_two(int64_t least, int64_t most);

/// `value` halved and doubled, up to `times` times.
std::vector<int64_t> around(int64_t value, int times = 1);

}  // namespace treadle
