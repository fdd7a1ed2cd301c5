// Replaces each block by its body.
//
//   block B:                              if i * 8 + j < n:
//     v = spatial(n, i * 8 + j)    =>       B[i * 8 + j] = 0
//     where(i * 8 + j < n)
//     B[v] = 0
//
// Needs: no match, init or allocation left in any block.

#include "ir/traverse.h"
#include "lower/passes.h"

namespace treadle {
namespace {

class BlockRemover : public Rewriter {
  Stmt rewrite(const Stmt& stmt) override {
    const auto* block = stmt.as<Block>();
    if (!block) return rewrite_children(stmt);
    ensure(!block->init && block->matches.empty() && block->allocations.empty(), "only a block's body is left");
    std::vector<Let> loaded;  // the body may write what such a binding reads
    for (const Iterator& iterator : block->iterators) {
      const Expr value = (*this)(iterator.binding);
      if (value.effect() == Effect::none) {
        replace(iterator.var, value);
      } else {
        loaded.push_back({iterator.var, value});
      }
    }
    Stmt body = (*this)(block->body);
    for (size_t i = loaded.size(); i-- > 0;) body = Let{loaded[i].var, loaded[i].value, body};
    return guarded((*this)(block->predicate), body);
  }
};

}  // namespace

Function remove_blocks(const Function& function, const Target& /*target*/) { return BlockRemover()(function); }

}  // namespace treadle
