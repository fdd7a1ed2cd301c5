// How the blocks of a cluster pass each other their totals. Each copies its own to all, and waits at an mbarrier for
// as many bytes as it is due. The cluster's barrier would cost a fence each time, which waits for all stores.

#pragma once

#include "rules/reduce/writer.h"

namespace treadle::reduce {

class Cluster {
 public:
  static constexpr int64_t kPieceBytes = 16;

  /// `part` is the block's rank among `parts`, and `thread` the thread's number among its block's `threads`.
  /// It must open the kernel.
  Cluster(Expr part, int64_t parts, Expr thread, Expr threads, int64_t exchanges, Writer& out);

  /// Gives every block all the blocks' `arrays`, one after another along the first of their two axes. They are in
  /// shared memory, have been written and fenced, and are whole pieces.
  std::vector<Buffer> exchange(const std::vector<Buffer>& arrays, Writer& out);

  /// It must close the kernel: a block's arrays are in use until all have received them.
  static void part_ways(Writer& out);

 private:
  Expr part_;
  int64_t parts_;
  Expr thread_;
  Expr threads_;
  int64_t exchanges_;
  int64_t done_ = 0;
  Buffer arrivals_;
};

}  // namespace treadle::reduce
