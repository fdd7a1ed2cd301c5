// Whether a loop may have the kind that it has. This extends arith/dependence.h with what lowering will do: a
// temporary that each iteration fills for itself is no obstacle, since each iteration gets its own.

#pragma once

#include "schedule/tree.h"

namespace treadle {

constexpr bool is_concurrent(LoopKind kind) { return kind != LoopKind::serial && kind != LoopKind::unrolled; }

struct Race {
  enum class Cause : uint8_t { shared_axis, ordered_effect, reduction, shared_element };

  Cause cause;
  Site site;
  std::string reason;
  std::string remedy;
  Var storage;  ///< of a shared element
};

/// Each reason why the iterations of the loop at the end of `path`, which starts at the function's body, cannot run at
/// once. There is at most one for each cause and storage.
std::vector<Race> find_races(const Function& function, const Path& path);

}  // namespace treadle
