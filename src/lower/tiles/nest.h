// A nest of `spread` loops, as its two lowerings see it.

#pragma once

#include "lower/tiles/context.h"
#include "support/function_ref.h"

namespace treadle::tiles {

struct Nest {
  std::vector<const For*> loops;  ///< outermost first
  Stmt body;

  explicit Nest(const For& outer);

  ThreadGroup group() const { return loops.front()->group; }
  void for_each_access(FunctionRef<void(const Buffer&, const std::vector<Expr>&, bool is_write)> action) const;
  /// How many iterations of the last loop fill the widest access to memory. 1 if nothing is gained, or if they may
  /// update one element of a thread's own buffer.
  int64_t most_lanes(Context& context) const;
  /// Throws ProgramError if the threads of a group disagree on the extents, or on a region that the loops sweep.
  void require_agreement(ThreadGroup among, Context& context) const;
};

/// For a nest that uses a tile in registers.
Stmt run_in_owners(const Nest& nest, Context& context);

}  // namespace treadle::tiles
