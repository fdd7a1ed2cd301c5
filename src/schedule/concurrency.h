// Whether a loop may have the kind that it has. This extends arith/dependence.h with what lowering will do: a
// temporary that each iteration fills for itself is no obstacle, since each iteration gets its own.

#pragma once

#include <optional>

#include "schedule/tree.h"

namespace treadle {

constexpr bool is_concurrent(LoopKind kind) { return kind != LoopKind::serial && kind != LoopKind::unrolled; }

struct Race {
  Site site;
  std::string reason;
  std::string remedy;
};

/// Why the iterations of the loop at the end of `path`, which starts at the function's body, cannot run at once.
std::optional<Race> find_race(const Function& function, const Path& path);

}  // namespace treadle
