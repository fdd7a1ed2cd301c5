// What opens or closes a kernel can often be done more cheaply there than elsewhere, to the same effect.

#pragma once

#include "ir/stmt.h"

namespace treadle::cuda {

struct KernelEnds {
  /// If all threads first lower their registers to this, and never change that, they can be launched with no more.
  std::optional<int64_t> register_limit;
  /// Those of the kernel's arrivals at the cluster's barrier, counted from 0, that need no fence.
  std::vector<int64_t> relaxed_arrivals;
};

KernelEnds ends_of(const Launch& launch);

}  // namespace treadle::cuda
