// The lowering passes, in the order in which lower.cpp runs them. Each is described at the top of its own file.

#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace treadle {

Function mark_pipelines(const Function& function, const Target& target);
Function isolate_effects(const Function& function, const Target& target);

// From tiles.
Function lower_tiles(const Function& function, const Target& target);
Function apply_layouts(const Function& function, const Target& target);

// From the block level. These run in this order, and leave no block.
Function describe_fragment_blocks(const Function& function, const Target& target);
Function resolve_matches(const Function& function, const Target& target);
Function spread_reductions(const Function& function, const Target& target);
Function hoist_inits(const Function& function, const Target& target);
Function check_thread_sharing(const Function& function, const Target& target);
Function place_buffers(const Function& function, const Target& target);
Function pipeline_loops(const Function& function, const Target& target);
Function resolve_operands(const Function& function, const Target& target);
Function address_fragments(const Function& function, const Target& target);
Function remove_blocks(const Function& function, const Target& target);

Function flatten_buffers(const Function& function, const Target& target);
Function lower_fragments(const Function& function, const Target& target);
Function sink_virtual_threads(const Function& function, const Target& target);
Function fit_to_target(const Function& function, const Target& target);
Function lower_prints(const Function& function, const Target& target);
Function settle_warp_memory(const Function& function, const Target& target);
Function reuse_storage(const Function& function, const Target& target);
Function insert_barriers(const Function& function, const Target& target);
Function form_launches(const Function& function, const Target& target);
Function emulate_warps(const Function& function, const Target& target);
Function shuffle_warp_memory(const Function& function, const Target& target);
Function expand_all_reduces(const Function& function, const Target& target);
Function unroll_loops(const Function& function, const Target& target);
Function simplify(const Function& function, const Target& target);
Function vectorize_loops(const Function& function, const Target& target);
Function mask_lazy_selects(const Function& function, const Target& target);
Function emulate_atomics(const Function& function, const Target& target);
Function widen_narrow_floats(const Function& function, const Target& target);
Function expand_float_casts(const Function& function, const Target& target);
Function pack_local_arrays(const Function& function, const Target& target);
Function pack_lanes(const Function& function, const Target& target);
Function issue_async_copies(const Function& function, const Target& target);
Function pin_registers(const Function& function, const Target& target);
Function arrange_kernel_memory(const Function& function, const Target& target);
Function share_indices(const Function& function, const Target& target);
Function lower_arithmetic(const Function& function, const Target& target);

// After narrow_indices.h.
Function multiply_by_reciprocals(const Function& function, const Target& target);
Function fold_grids(const Function& function, const Target& target);

}  // namespace treadle
