// A block annotation splits a fetch in two, so that a pipeline can work between the load and the store.
//
//   for i, t:                        for i, t: R[i, t] = A[k, i, t]
//     S[i, t] = A[k, i, t]     =>    for i, t: S[i, t] = R[i, t]

#pragma once

#include <optional>

#include "ir/stmt.h"

namespace treadle {

struct LocalStage {
  Buffer registers;  ///< with an axis for each loop. Placement leaves each thread its own part
  Stmt load;
  Stmt store;
};

/// Nothing unless `nest` is only loops and guards around a block that has the annotation.
std::optional<LocalStage> local_stage_of(const Stmt& nest);

}  // namespace treadle
