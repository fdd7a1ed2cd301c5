#include "lower/lower.h"

#include "arith/widen_indices.h"
#include "ir/substitute.h"
#include "ir/untangle_selects.h"
#include "ir/verify.h"
#include "lower/narrow_indices.h"
#include "lower/passes.h"
#include "lower/split_host.h"

namespace treadle {
namespace {

struct Step {
  std::string_view name;
  Function (*run)(const Function&, const Target&);
  bool is_for_gpus = false;
};

constexpr bool kOnlyGpus = true;

Function widen(const Function& function, const Target& /*target*/) { return widen_indices(function); }

Function untangle(const Function& function, const Target& /*target*/) {
  Function result = function;
  result.body = untangle_selects(function.body);
  return result;
}

constexpr Step kLowering[] = {
    {"mark_pipelines", mark_pipelines},    // while a loop has the statements that its annotations count
    {"lower_tiles", lower_tiles},          // while the conditions that choose its threads are whole
    {"isolate_effects", isolate_effects},  // no later pass minds how often an operand is evaluated
    {"apply_layouts", apply_layouts},
    {"describe_fragment_blocks", describe_fragment_blocks, kOnlyGpus},
    {"resolve_matches", resolve_matches},
    {"spread_reductions", spread_reductions},
    {"hoist_inits", hoist_inits},
    {"check_thread_sharing", check_thread_sharing, kOnlyGpus},
    {"place_buffers", place_buffers},
    {"pipeline_loops", pipeline_loops},      // multiplies buffers, so once they have shrunk
    {"resolve_operands", resolve_operands},  // once strides are final
    {"address_fragments", address_fragments, kOnlyGpus},
    {"widen_indices", widen},  // while bindings and predicates can still be told from values
    {"remove_blocks", remove_blocks},
    {"untangle_selects", untangle},  // while each axis has its own bound
    {"flatten_buffers", flatten_buffers},
    {"lower_fragments", lower_fragments, kOnlyGpus},
    {"sink_virtual_threads", sink_virtual_threads, kOnlyGpus},
    {"fit_to_target", fit_to_target},
    {"lower_prints", lower_prints},
    {"settle_warp_memory", settle_warp_memory, kOnlyGpus},
    {"reuse_storage", reuse_storage},
    {"insert_barriers", insert_barriers, kOnlyGpus},  // before unrolling; no later pass moves an access past one
    {"form_launches", form_launches, kOnlyGpus},
    {"emulate_warps", emulate_warps, kOnlyGpus},
    {"shuffle_warp_memory", shuffle_warp_memory, kOnlyGpus},
    {"expand_all_reduces", expand_all_reduces, kOnlyGpus},
    {"unroll_loops", unroll_loops},
    {"simplify", simplify},
    {"vectorize_loops", vectorize_loops},  // after simplify has dropped the provable guards
    {"mask_lazy_selects", mask_lazy_selects},
    {"emulate_atomics", emulate_atomics, kOnlyGpus},
    {"widen_narrow_floats", widen_narrow_floats},
    {"expand_float_casts", expand_float_casts},
    {"pack_local_arrays", pack_local_arrays, kOnlyGpus},
    {"pack_lanes", pack_lanes, kOnlyGpus},
    {"issue_async_copies", issue_async_copies, kOnlyGpus},
    {"arrange_kernel_memory", arrange_kernel_memory, kOnlyGpus},
    {"pin_registers", pin_registers, kOnlyGpus},  // once local buffers have their sizes
    {"simplify", simplify},
    {"share_indices", share_indices, kOnlyGpus},  // after simplify has made equal indices look alike
    {"lower_arithmetic", lower_arithmetic},       // last: simplify would undo it
};

}  // namespace

Lowered lower(const Function& function, const Interface& interface, const Target& target, const LowerOptions& options) {
  const auto record = [&](std::string_view step, const Function& result) {
    if (options.observer) options.observer(step, result);
    if (options.verifies) verify(result);
  };
  Function current = function;
  for (const Step& step : kLowering) {
    if (step.is_for_gpus && !target.is_gpu()) continue;
    current = step.run(current, target);
    record(step.name, current);
  }
  const Narrowed narrowed = narrow_indices(current, target, options.expects_small_sizes);
  record("narrow_indices", narrowed.function);

  current = multiply_by_reciprocals(narrowed.function, target);
  record("multiply_by_reciprocals", current);

  current = fold_grids(current, target);
  record("fold_grids", current);

  Lowered lowered = split_host(current, interface, target);
  if (narrowed.requirement) {
    lowered.plan.requirement = to_formula(substitute(narrowed.requirement, interface.derived), interface.slots);
    ensure(lowered.plan.requirement.has_value(), "the host can test what narrow indices require");
  }
  for (const Function& kernel : lowered.kernels) {
    if (options.verifies) verify_kernel(kernel);
  }
  return lowered;
}

}  // namespace treadle
