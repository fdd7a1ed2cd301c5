#pragma once

#include "arith/analyzer.h"
#include "ir/traverse.h"

namespace treadle {

/// A rewriter whose analyzer knows the loops, lets and branches around the node being rewritten. It knows them as they
/// were, so ask it about the original nodes. Override `transform`.
class ScopedRewriter : public Rewriter {
 public:
  explicit ScopedRewriter(const Function& function) : analyzer_(function, Arithmetic::values) {}

 protected:
  using Rewriter::rewrite;
  virtual Stmt transform(const Stmt& stmt) { return rewrite_children(stmt); }
  Analyzer& analyzer() { return analyzer_; }

 private:
  Stmt rewrite(const Stmt& stmt) final {
    analyzer_.bind(stmt);
    const auto* branch = stmt.as<If>();
    if (!branch) return transform(stmt);
    const auto under = [&](const Expr& condition, const Stmt& side) {
      if (!side) return side;
      const auto assumed = analyzer_.assume(condition);
      return (*this)(side);
    };
    return If{(*this)(branch->condition), under(branch->condition, branch->then),
              under(Not{branch->condition}, branch->otherwise)};
  }

  Analyzer analyzer_;
};

}  // namespace treadle
