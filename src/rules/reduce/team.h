// How the threads that share a row bring their totals together. Each way has a fixed order, so that every run gives the
// same bits.

#pragma once

#include "rules/reduce/cluster.h"
#include "rules/reduce/mapping.h"
#include "rules/reduce/writer.h"

namespace treadle::reduce {

/// Where a thread is. See mapping.h.
struct Place {
  Var block{"block", kInt64};
  Var part{"part", kInt64};
  Var team{"team", kInt64};
  Var member{"member", kInt64};
};

/// A thread's running totals of one pass, for each row of its cell.
class Totals {
 public:
  /// They start at the identities.
  Totals(const Pass& pass, const Mapping& mapping, const Place& place, Writer& out);

  std::vector<Load> of(const Expr& row) const;

  /// Gives all the members of each team the totals of the whole team.
  void share_in_block(const Target& target, Writer& out) const;
  /// The same, where the teams span the blocks of a cluster.
  void share_in_cluster(Cluster& cluster, const Target& target, Writer& out) const;

  /// Store to, and combine from, arrays that `allocate_slots` made.
  Stmt put(const std::vector<Buffer>& arrays, const Expr& slot) const;
  Stmt fold(const std::vector<Buffer>& arrays, const Expr& slot, const Expr& first_row = int64(0)) const;

 private:
  Stmt for_each_row(FunctionRef<Stmt(const Var& row)> body) const;
  Stmt clear() const;
  int64_t stride() const;
  int64_t members_in_warp(const Target& target) const;
  Expr slot_of(const Expr& run, const Expr& runs) const;
  void share_in_warp(int64_t width, const Target& target, Writer& out) const;
  void gather(const Expr& count, int64_t most, FunctionRef<Stmt(const Expr&)> fold_one, const Target& target,
              Writer& out) const;

  const Pass& pass_;
  const Mapping& mapping_;
  const Place& place_;
  std::vector<Buffer> running_;
};

/// Arrays in which `slots` cells keep their totals.
std::vector<Buffer> allocate_slots(const Pass& pass, const Mapping& mapping, const Expr& slots, Scope scope,
                                   Writer& out);

/// `body` for `first`, `first + stride` and so on, below `count`.
Stmt in_turns(const Expr& first, const Expr& stride, const Expr& count, FunctionRef<Stmt(const Expr&)> body);

}  // namespace treadle::reduce
