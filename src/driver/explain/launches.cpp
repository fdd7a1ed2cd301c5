#include "driver/explain/launches.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"
#include "runtime/formula.h"

namespace treadle {
namespace {

using runtime::Formula;

int64_t static_shared_bytes(const Function& kernel) {
  int64_t bytes = 0;
  walk(kernel.body, [&](const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    if (buffer->scope == Scope::shared) bytes += as_int(buffer->shape[0]).value_or(0) * buffer->type.bytes();
  });
  return bytes;
}

class PlanReader {
 public:
  PlanReader(const Lowered& lowered, PartialFrame frame) : lowered_(lowered), frame_(std::move(frame)) {}

  Launches launches;

  void follow(const runtime::Steps& steps) {
    for (const runtime::Step& step : steps) {
      std::visit([&](const auto& one) { take(one); }, static_cast<const runtime::Step::variant&>(step));
    }
  }

 private:
  Explanation::Amount amount(const Formula& formula) const {
    if (const std::optional<int64_t> number = frame_.value(formula)) return *number;
    return without_casts(formula.text);
  }

  void follow_under(std::string condition, const runtime::Steps& steps) {
    conditions_.push_back(without_casts(std::move(condition)));
    follow(steps);
    conditions_.pop_back();
  }

  void take(const runtime::LaunchStep& step) {
    const Function& function = lowered_.kernels[step.kernel];
    Explanation::Kernel& kernel = launches.kernels[step.kernel] = {.name = function.name, .conditions = conditions_};
    if (step.grid.empty()) return;
    for (const Formula& extent : step.grid) kernel.grid.push_back(amount(extent));
    for (const Formula& extent : step.block) kernel.block.push_back(amount(extent));
    kernel.cluster.assign(step.cluster.begin(), step.cluster.end());
    const int64_t fixed = static_shared_bytes(function);
    if (step.dynamic_shared_bytes) kernel.shared_bytes = amount(*step.dynamic_shared_bytes);
    if (auto* const number = std::get_if<int64_t>(&kernel.shared_bytes)) {
      *number += fixed;
    } else if (fixed > 0) {
      std::get<std::string>(kernel.shared_bytes) += fmt::format(" + {}", fixed);
    }
  }

  void take(const runtime::WorkspaceStep& step) {
    launches.workspaces.emplace_back(step.name, amount(step.bytes));
    follow(step.body);
  }

  void take(const runtime::BranchStep& step) {
    if (const auto holds = frame_.value(step.condition)) return follow(*holds != 0 ? step.then : step.otherwise);
    follow_under("if " + step.condition.text, step.then);
    follow_under("unless " + step.condition.text, step.otherwise);
  }

  void take(const runtime::LoopStep& step) {
    const std::optional<int64_t> count = frame_.value(step.extent);
    follow_under((count ? std::to_string(*count) : step.extent.text) + " times", step.body);
  }

  void take(const runtime::AssignStep& step) { frame_.assign(step.slot, frame_.value(step.value)); }
  static void take(const auto& /*other*/) {}

  const Lowered& lowered_;
  PartialFrame frame_;
  std::vector<std::string> conditions_;
};

}  // namespace

PartialFrame::PartialFrame(const VarMap<Expr>& values, const Interface& interface) {
  for (const auto& [var, value] : values) assign(interface.slots.at(var), as_int(value));
}

std::optional<int64_t> PartialFrame::value(const Formula& formula) const {
  const auto is_known = [&](const Formula::Token& token) {
    return token.op != Formula::Op::slot || known_.contains(token.operand);
  };
  return std::ranges::all_of(formula.tokens, is_known) ? std::optional(evaluate(formula, slots_)) : std::nullopt;
}

void PartialFrame::assign(runtime::Slot slot, std::optional<int64_t> value) {
  if (!value) return;
  slots_.resize(std::max<size_t>(slots_.size(), slot + 1));
  slots_[slot] = *value;
  known_.insert(slot);
}

Launches launches_of(const Lowered& lowered, PartialFrame frame) {
  PlanReader reader(lowered, std::move(frame));
  reader.follow(lowered.plan.steps);
  return std::move(reader.launches);
}

std::string without_casts(std::string text) {
  for (const std::string_view opening : {"T.int64(", "T.int32(", "T.Cast(\"int64\", ", "T.Cast(\"int32\", "}) {
    for (size_t start = text.find(opening); start != std::string::npos; start = text.find(opening, start)) {
      text.erase(start, opening.size() - 1)[start] = '(';
      const size_t end = text.find_first_of("() ", start + 1);
      if (end != std::string::npos && text[end] == ')') text.erase(end, 1).erase(start, 1);
    }
  }
  for (size_t start = text.find("T."); start != std::string::npos; start = text.find("T.", start)) text.erase(start, 2);
  return text;
}

}  // namespace treadle
