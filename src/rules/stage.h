// A function's stages, as the rules see them, and what a rule answers.

#pragma once

#include <span>
#include <variant>

#include "arith/reducer.h"
#include "ir/queries.h"
#include "rules/map.h"

namespace treadle {

/// For each point of `axes`: `outputs = combine(starts, terms at each point of summed)`, in any order and grouping.
/// No two points share an output, and no term, start or index reads one. All axes are int64, and none has extent 1.
struct Reduction {
  std::string name;
  Site site;
  std::vector<Axis> axes;
  std::vector<Axis> summed;
  std::vector<Load> outputs;
  Combiner combine;
  std::vector<Expr> terms;
  /// What each total starts from, which must count exactly once. It is the output itself if there is no init.
  std::vector<Expr> starts;
  /// A value for each output that changes no total. Empty if none is known.
  std::vector<Expr> identities;
  Expr condition;  ///< the terms that count. Nothing: all
};

/// `nest` as a reduction, if it is a perfect nest of loops around one. `sizes` and `analyzer` are as for `as_map`.
std::optional<Reduction> as_reduction(const Stmt& nest, const VarSet& sizes, Analyzer& analyzer);

/// It is a map or a reduction only if the host can work out all of its extents. Their buffers are not flattened.
struct Stage {
  Stmt nest;
  StorageUse use;
  std::optional<Map> map;
  std::optional<Reduction> reduction;
};

/// The stages that are yet to be scheduled. A rule takes some from the front.
struct Stages {
  std::span<const Stage> rest;
  const BufferSet& temporaries;
  const VarSet& parameters;  ///< the storage of each

  /// Whether `buffer` must be in memory once the first `count` stages have run.
  bool is_needed_after(const Buffer& buffer, size_t count) const;
  /// Whether a call may give the two buffers common elements. A rule that runs one stage's stores beside an earlier
  /// stage's loads must ask this.
  bool may_overlap(const Buffer& a, const Buffer& b) const;
};

struct Scheduled {
  size_t stages = 1;  ///< how many it stands for
  Stmt body;          ///< one or more kernels, with any workspace that they need
  /// What `explain` shows of the rule's choices, such as {"tile", "128 x 256 x 64"}.
  std::vector<std::pair<std::string, std::string>> facts;
};

struct Declined {
  std::string reason;  ///< in the user's terms
};

using Verdict = std::variant<Scheduled, Declined>;

/// `analyzer` is for values, and knows the ranges of every stage's axes.
using Rule = Verdict(const Stages& stages, const RuleContext& context, Analyzer& analyzer);

}  // namespace treadle
