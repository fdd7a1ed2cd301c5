// What is known of the threads that reach a tile operation.

#pragma once

#include "arith/analyzer.h"
#include "target/target.h"

namespace treadle::tiles {

/// The threads of one group that do an operation together. `rank` counts them from zero.
struct Team {
  Expr rank;
  int64_t size = 1;
};

class Context {
 public:
  Context(const Function& function, const Target& target);

  const Target& target() const { return target_; }
  Analyzer& analyzer() { return analyzer_; }

  // Whoever walks the function reports what it passes.
  void enter(const Stmt& stmt);
  void leave_kernel() { indices_.reset(); }
  std::vector<Expr> guards;  ///< the conditions under which this place is reached

  /// `expr` with each name of an integer replaced by its value, so that its dependence on the thread shows.
  Expr resolved(const Expr& expr) const;
  /// `condition`, or nothing if it is known to hold.
  Expr unless_known(const Expr& condition);
  bool is_multiple(const Expr& expr, int64_t factor) { return analyzer_.known_factor(resolved(expr)) % factor == 0; }

  /// How many threads such a group has in this kernel, and this thread's number in its own.
  int64_t size_of(ThreadGroup group) const;
  Expr thread_in(ThreadGroup group) const;
  /// Those of this thread's group that the guards let through.
  Team team(ThreadGroup group);
  /// Whether the guards may let some of a group through, and yet stop one for which `is_needed` holds.
  bool stops_any(const Expr& is_needed, ThreadGroup group);
  /// Throws ProgramError if thread ids make an index or an extent differ between the threads of a group that get here.
  void require_uniform(const Expr& expr, ThreadGroup group);

 private:
  class Arrivals;

  /// The block's threads, x first. Throws ProgramError unless they are there and their extents are constant.
  std::vector<std::pair<Var, int64_t>> thread_axes() const;
  /// All that has had a say in what `expr` reads of local buffers, but for the guards that still hold.
  std::vector<Expr> influences_on(const Expr& expr) const;

  const Target& target_;
  Analyzer analyzer_;
  std::optional<std::vector<ThreadIndex>> indices_;
  VarMap<Expr> pure_values_;
  /// For each local buffer, what was stored in it and the guards of those stores.
  VarMap<std::vector<Expr>> influences_;
  VarMap<Expr> all_values_;  // also those that were read from memory, which show only what they may depend on
};

}  // namespace treadle::tiles
