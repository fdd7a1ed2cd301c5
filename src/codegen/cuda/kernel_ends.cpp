#include "codegen/cuda/kernel_ends.h"

#include <algorithm>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/tensor_operand.h"
#include "ir/traverse.h"

namespace treadle::cuda {
namespace {

using enum Intrinsic;

/// What every thread does in turn, less the declarations that touch no memory.
std::vector<Stmt> outline_of(const Stmt& body) {
  std::vector<Stmt> steps;
  for (std::vector pending{body}; !pending.empty();) {
    const Stmt next = pending.back();
    pending.pop_back();
    match(
        next, [&](const Seq& seq) { pending.insert(pending.end(), seq.body.rbegin(), seq.body.rend()); },
        [&](const Allocate& node) { pending.push_back(node.body); },
        [&](const View& node) { pending.push_back(node.body); },
        [&](const Let& node) {
          if (node.value.effect() != Effect::none) steps.emplace_back(Evaluate{node.value});
          pending.push_back(node.body);
        },
        [&](const auto&) { steps.push_back(next); });
  }
  return steps;
}

bool is(const Stmt& step, Intrinsic intrinsic) {
  const auto* evaluated = step.as<Evaluate>();
  return evaluated && is_call_of(evaluated->value, intrinsic);
}

bool only_starts_mbarriers(const Stmt& step) {
  bool does_more = false;
  walk(
      step, [&](const Load&) { does_more = true; }, [&](const Store&) { does_more = true; },
      [&](const Call& call) { does_more |= call.intrinsic != mbarrier_init && call.intrinsic != set_register_limit; });
  return !does_more;
}

/// Other than by bulk copies, which no fence waits for.
bool reaches_peers(const Stmt& body) {
  bool found = false;
  walk(
      body, [&](const Load& load) { found |= static_cast<bool>(load.buffer->peer); },
      [&](const Store& store) { found |= static_cast<bool>(store.buffer->peer); },
      [&](const Call& call) {
        for (const Expr& operand : call.operands) {
          const AddressOf* const address = pointed_at(operand);
          found |= address && address->buffer->peer && call.intrinsic != bulk_copy;
        }
      });
  return found;
}

}  // namespace

KernelEnds ends_of(const Launch& launch) {
  KernelEnds ends;
  if (launch.cluster.empty() && !calls(launch.body, set_register_limit)) return ends;
  const std::vector<Stmt> steps = outline_of(launch.body);
  if (steps.empty()) return ends;
  if (is(steps[0], set_register_limit)) {
    const Call& limit = *steps[0].as<Evaluate>()->value.as<Call>();
    if (constant_operand(limit, 0) == 0 && !calls(sequence({steps.begin() + 1, steps.end()}), set_register_limit))
      ends.register_limit = constant_operand(limit, 1);
  }

  const auto arrives = [](const Stmt& step) { return is(step, cluster_arrive); };
  const auto hides_arrival = [&](const Stmt& step) { return !arrives(step) && calls(step, cluster_arrive); };
  if (std::ranges::any_of(steps, hides_arrival)) return ends;
  // The mbarriers' own fence has released them, and there is nothing else to release.
  const auto fence = std::ranges::find_if_not(steps, only_starts_mbarriers);
  if (steps.end() - fence > 1 && is(fence[0], mbarrier_init_fence) && arrives(fence[1]))
    ends.relaxed_arrivals.push_back(0);
  // If the kernel ends with the wait, nothing can read what was released.
  const auto is_wait = [](const Stmt& step) { return calls(step, cluster_wait); };
  const int64_t arrivals = std::ranges::count_if(steps, arrives);
  if (is(steps.back(), cluster_wait) && std::ranges::count_if(steps, is_wait) == arrivals &&
      !reaches_peers(launch.body))
    ends.relaxed_arrivals.push_back(arrivals - 1);
  return ends;
}

}  // namespace treadle::cuda
