// Where a block's buffer can live, and how small it can be there. lower/place_buffers.cpp acts on the answer.

#pragma once

#include "arith/accesses.h"
#include "target/target.h"

namespace treadle {

struct Placement {
  /// The statement to allocate around. Of a sequence, only the members from `first` to `last` need the buffer.
  const Stmt* around = nullptr;
  size_t first = 0;
  size_t last = 0;
  Scope scope = Scope::global;
  /// The part of the buffer that is kept; empty if its layout must not change.
  std::vector<Range> ranges;
  /// Variables in `ranges` that stand for the index of the thread that makes an access.
  std::map<ThreadAxis, Var> threads;
};

/// `accesses` are all those to the storage of `buffer`, which a block allocates. There is at least one.
Placement choose_placement(const Buffer& buffer, const AccessList& accesses, const Target& target, Analyzer& analyzer);

}  // namespace treadle
