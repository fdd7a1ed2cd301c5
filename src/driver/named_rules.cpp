#include "driver/named_rules.h"

#include <algorithm>

#include "driver/recipe.h"
#include "ir/operators.h"
#include "rules/automatic.h"
#include "rules/contraction.h"

namespace treadle {
namespace {

constexpr int64_t kMostRowsOfLowBatch = 64;

bool is_of_squares(const Contraction& sum) { return identical(sum.left, sum.right); }

/// `stages` are those of one kernel, from the reduction on.
bool is_of_kind(NamedRule rule, std::span<const Stage> stages) {
  Analyzer analyzer;
  const auto found = as_contraction({stages.first(1), {}, {}}, analyzer);
  const auto* const product = std::get_if<Contraction>(&found);
  const int sides = product ? (product->rows.axes.empty() ? 0 : 1) + (product->columns.axes.empty() ? 0 : 1) : 0;
  const auto is_low = [](const Dimension& side) { return as_int(side.size).value_or(0) <= kMostRowsOfLowBatch; };
  const auto is_over_input = [&](const Stage& stage) {
    const std::optional<Reduction>& sum = stages.front().reduction;
    return stage.map && sum && stage.map->axes.size() > sum->axes.size();
  };
  switch (rule) {
    case NamedRule::matmul: return sides == 2;
    case NamedRule::low_batch_gemv: return sides == 2 && (is_low(product->rows) || is_low(product->columns));
    case NamedRule::gemv: return sides == 1;
    case NamedRule::reduction:
    case NamedRule::general_reduction: return sides < 2;
    case NamedRule::rms_norm: return product && is_of_squares(*product) && std::ranges::any_of(stages, is_over_input);
  }
  broken("each rule has its kind");
}

}  // namespace

std::optional<Function> apply_named_rule(NamedRule rule, const Function& function, const Target& target) {
  check_program(function);
  // `compile` works out from the kernels which calls may be in place, and refuses the others.
  Interface interface;
  const Function assumed =
      specialize(fuse_producers(function, target), {.is_aligned = true, .is_out_of_place = true}, interface);
  VarSet results;
  bool is_own = false;
  const Function scheduled = schedule_stages({assumed, resolve(target), {}}, [&](const Decision& decision) {
    for (size_t i = 0; i < decision.stages.size(); ++i) {
      const std::optional<Reduction>& reduction = decision.stages[i].reduction;
      if (!reduction) continue;
      results.insert(reduction->outputs.front().buffer->data);
      is_own |= decision.rule != Decision::kFallback && is_of_kind(rule, decision.stages.subspan(i));
    }
  });
  const bool wants_one = rule == NamedRule::reduction || rule == NamedRule::rms_norm;
  return is_own && (results.size() == 1 || !wants_one) ? std::optional(scheduled) : std::nullopt;
}

}  // namespace treadle
