// Straight-line code for the user's expressions at many points, with all the loads made first and in vectors.

#pragma once

#include <unordered_map>

#include "rules/flat_buffers.h"
#include "rules/reduce/chain.h"
#include "rules/reduce/writer.h"

namespace treadle::reduce {

struct Point {
  VarMap<Expr> values;  ///< of the axes, and of the totals that are known
  /// For each of those that may lie beyond the end of the rows, the condition that it does not.
  VarMap<Expr> guards;

  Expr exists() const;
};

/// Points whose loads may be joined into vectors.
struct Step {
  Expr guard;  ///< if it is false none of them exists
  std::vector<Point> points;
  bool is_in_order =
      false;  ///< the program's loops come to them in turn, and after those of the thread's earlier steps
};

/// For one step: the value of each expression at each point. It is some value where the point does not exist.
using StepValues = std::vector<std::vector<Expr>>;

/// It remembers what it has loaded, and each costly value, for as long as it lives.
class Evaluator {
 public:
  Evaluator(const Chain& chain, const Target& target, BufferFlattener& flat, Analyzer& analyzer, Writer& out)
      : columns_(variables_of(chain.columns)), target_(target), flat_(flat), analyzer_(analyzer), out_(out) {}

  std::vector<StepValues> evaluate(const std::vector<Expr>& exprs, std::vector<Step> steps);

  /// Makes the stores at each point that exists.
  void store(const std::vector<Store>& stores, const std::vector<Step>& steps);

 private:
  /// A part of the expressions that gets a name. `value` is over the names of earlier ones.
  struct Part {
    Var name;
    Expr value;
    Expr original;

    Expr at(const Point& point, const Expr& guard, const VarSet& variables) const;
  };
  /// What one step is the first to need of a part.
  struct Batch {
    Expr guard;
    std::vector<Expr> exprs;
  };
  class Namer;

  void define(const Part& part, std::vector<Step>& steps);
  void load(const std::vector<Expr>& loads, const std::string& name);
  void divide(const std::vector<Batch>& batches);
  Expr named(const std::string& name, const Expr& value);
  bool divides_by_row(const Part& part) const;

  VarSet columns_;
  const Target& target_;
  BufferFlattener& flat_;
  Analyzer& analyzer_;
  Writer& out_;
  std::unordered_map<Expr, Expr, ByStructure, ByStructure> known_;
};

}  // namespace treadle::reduce
