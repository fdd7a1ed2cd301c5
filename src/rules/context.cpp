#include "rules/context.h"

#include <algorithm>
#include <numeric>

#include "support/format.h"

namespace treadle {
namespace {

/// A cost model is rough, but not so rough that an option beyond these could be the best.
constexpr size_t kMostOffered = 192;
constexpr double kMostCostRatio = 2.5;

std::optional<int64_t> chosen(const RuleChoices& choices, std::string_view name) {
  const auto found = choices.find(name);
  return found == choices.end() || found->second <= 0 ? std::nullopt : std::optional(found->second);
}

void offer(Offers& offers, const std::string& name, int64_t taken, int64_t other) {
  std::vector<int64_t>& values = offers.parameters.try_emplace(name, taken).first->second.values;
  if (std::ranges::find(values, other) == values.end()) values.push_back(other);
}

}  // namespace

int64_t RuleContext::choose(std::string_view name, int64_t heuristic, const std::vector<int64_t>& others) const {
  if (const std::optional<int64_t> everywhere = chosen(choices, name)) return *everywhere;
  if (!scope) return heuristic;
  const std::string full = *scope + std::string(name);
  const int64_t wanted = chosen(choices, full).value_or(heuristic);
  const int64_t value = std::ranges::find(others, wanted) == others.end() ? heuristic : wanted;
  if (!offers) return value;
  for (const int64_t other : others) offer(*offers, full, value, other);
  return value;
}

size_t RuleContext::choose_cheapest(std::span<const double> costs, FunctionRef<Settings(size_t)> settings_of) const {
  if (choices.empty() && !offers) return std::ranges::min_element(costs) - costs.begin();
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t option) { return costs[option]; });
  size_t offered = 1;
  while (scope && offered < std::min(order.size(), kMostOffered) &&
         costs[order[offered]] <= kMostCostRatio * costs[order[0]]) {
    ++offered;
  }

  const auto differences = [&](size_t option, const std::string& prefix) {
    return std::ranges::count_if(settings_of(option), [&](const auto& setting) {
      return chosen(choices, prefix + std::string(setting.first)).value_or(setting.second) != setting.second;
    });
  };
  const auto distance = [&](size_t rank) {
    const bool is_offered = scope && rank < offered;
    return std::pair(differences(order[rank], ""), is_offered ? differences(order[rank], *scope) : PTRDIFF_MAX);
  };
  size_t best = 0;
  auto least = distance(0);
  for (size_t rank = 1; rank < order.size(); ++rank) {
    if (const auto own = distance(rank); own < least) std::tie(best, least) = std::pair(rank, own);
  }
  if (!offers || !scope) return order[best];

  const Settings taken = settings_of(order[best]);
  std::vector<RuleChoices>& ranking = offers->rankings.emplace_back(offered);
  for (size_t rank = 0; rank < offered; ++rank) {
    const Settings settings = settings_of(order[rank]);
    for (size_t i = 0; i < settings.size(); ++i) {
      const std::string full = *scope + std::string(settings[i].first);
      ranking[rank][full] = settings[i].second;
      offer(*offers, full, taken[i].second, settings[i].second);
    }
  }
  return order[best];
}

RuleContext RuleContext::within(std::string_view part) const {
  return {function, target, choices, offers, scope ? std::optional(fmt::format("{}{}.", *scope, part)) : std::nullopt};
}

RuleContext RuleContext::untuned() const { return {function, target, choices, nullptr, std::nullopt}; }

std::vector<int64_t> powers_of_two(int64_t least, int64_t most) {
  std::vector<int64_t> powers;
  for (int64_t power = least; power <= most; power *= 2) powers.push_back(power);
  return powers;
}

std::vector<int64_t> around(int64_t value, int times) {
  std::vector<int64_t> values;
  for (int shift = 1; shift <= times && value > 0; ++shift) {
    if (value >> shift > 0) values.push_back(value >> shift);
    values.push_back(value << shift);
  }
  return values;
}

}  // namespace treadle
