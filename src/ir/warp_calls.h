// The older tensor-core calls. A warp makes one as a whole, and lower/lower_fragments.cpp says what each lane does.

#pragma once

#include "ir/intrinsic.h"

namespace treadle {

inline constexpr int kWarpLanes = 32;

constexpr bool is_warp_call(Intrinsic id) { return id >= Intrinsic::wmma_fill && id <= Intrinsic::warp_mma_store; }

}  // namespace treadle
