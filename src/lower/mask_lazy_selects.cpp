// A lazy select cannot branch on a vector, so both its sides are evaluated, with masks on their loads.
//
//   if_then_else(Ramp(i, 1, 4) >= 1, A[Ramp(i - 1, 1, 4)], 0)   =>   Select(c, load(A, Ramp(i - 1, 1, 4), mask=c), 0)

#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/passes.h"

namespace treadle {
namespace {

/// A shared value that reads memory is copied for each mask that it is needed under, which can grow without bound.
constexpr int64_t kMostMaskedNodes = 1'000'000;

Expr any_lane(const Expr& mask) {
  Expr any = boolean(false);
  for (int lane = 0; lane < mask.type().lanes; ++lane) any = either(any, extract_lane(mask, lane));
  return any;
}

class Masker : public Rewriter {
 private:
  struct Level {
    Expr mask;
    std::unordered_map<Expr, Expr, ByStructure, ByStructure> results;
  };

  Stmt rewrite(const Stmt& stmt) override {
    levels_ = {Level()};
    return rewrite_children(stmt);
  }

  Expr rewrite(const Expr& expr) override {
    const auto* choice = expr.as<Select>();
    const bool has_lane_choice = choice && choice->is_lazy && choice->condition.type().is_vector();
    // What was computed for more lanes serves for fewer.
    for (const Level& level : levels_) {
      if (const auto known = level.results.find(expr); known != level.results.end()) return known->second;
    }
    if (levels_.size() > 1 && ++masked_nodes_ > kMostMaskedNodes) {
      throw ProgramError("too many nested `if_then_else` share their loads to be vectorised")
          .help("store the shared values in variables first");
    }
    Expr result = has_lane_choice ? evaluate_both_sides(*choice) : with_mask(rewrite_children(expr));
    levels_[expr.effect() == Effect::none ? 0 : levels_.size() - 1].results.emplace(expr, result);
    return result;
  }

  Expr evaluate_both_sides(const Select& choice) {
    const Expr condition = (*this)(choice.condition);
    const auto under = [&](const Expr& taken, const Expr& side) {
      const Expr outer = levels_.back().mask;
      const bool same_lanes = !outer || outer.type() == taken.type();
      levels_.push_back({both(same_lanes ? outer : any_lane(outer), taken)});
      Expr result = rewrite_apart(side);
      levels_.pop_back();
      return result;
    };
    return Select{condition, under(condition, choice.then), under(negation(condition), choice.otherwise)};
  }

  Expr with_mask(const Expr& expr) const {
    const Expr& mask = levels_.back().mask;
    const auto* load = expr.as<Load>();
    if (!mask || !load) return expr;
    if (expr.type().lanes == mask.type().lanes) return Load{load->buffer, load->indices, both(mask, load->mask)};
    return if_then_else(any_lane(mask), expr, constant(expr.type(), 0));
  }

  std::vector<Level> levels_{Level()};
  int64_t masked_nodes_ = 0;
};

}  // namespace

Function mask_lazy_selects(const Function& function, const Target& /*target*/) { return Masker()(function); }

}  // namespace treadle
