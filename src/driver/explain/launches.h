// What a plan launches, as far as that can be told without a call.

#pragma once

#include "driver/explain/explanation.h"
#include "lower/lower.h"

namespace treadle {

/// A call's frame, of which only some slots are known.
class PartialFrame {
 public:
  PartialFrame(const VarMap<Expr>& values, const Interface& interface);

  std::optional<int64_t> value(const runtime::Formula& formula) const;
  void assign(runtime::Slot slot, std::optional<int64_t> value);

 private:
  std::vector<uint64_t> slots_;
  std::set<int64_t> known_;
};

struct Launches {
  std::map<int, Explanation::Kernel> kernels;  ///< by their places in `Lowered`
  std::vector<std::pair<std::string, Explanation::Amount>> workspaces;
};

/// Leaves out the branches that are known not to be taken.
Launches launches_of(const Lowered& lowered, PartialFrame frame);

/// Script text of integer arithmetic, without its `T.int64(...)` and the like.
std::string without_casts(std::string text);

}  // namespace treadle
