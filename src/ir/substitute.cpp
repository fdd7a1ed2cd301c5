#include "ir/substitute.h"

#include "ir/traverse.h"

namespace treadle {
namespace {

class Substitution : public Rewriter {
 public:
  explicit Substitution(const VarMap<Expr>& values, const BufferMap<Buffer>& buffers = {}) {
    for (const auto& [var, value] : values) replace(var, value);
    for (const auto& [buffer, other] : buffers) replace(buffer, other);
  }
};

class FreshCopy : public Substitution {
 public:
  using Substitution::Substitution;

 private:
  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>()) renew_storage(allocate->buffer);
    if (const auto* block = stmt.as<Block>()) {
      for (const Buffer& buffer : block->allocations) renew_storage(buffer);
      for (const Match& match : block->matches) renew_storage(match.buffer);
    }
    return rewrite_children(stmt);
  }

  Var rebind(const Var& var) override {
    const SiteScope here(var.site());
    return Var(var.name(), var.type());
  }

  Buffer redeclare(const Buffer& buffer) override { return Buffer(*Rewriter::redeclare(buffer)); }

  void renew_storage(const Buffer& buffer) { bind(buffer->data); }
};

}  // namespace

Expr substitute(const Expr& expr, const VarMap<Expr>& values, const BufferMap<Buffer>& buffers) {
  return Substitution(values, buffers)(expr);
}

std::vector<Expr> substitute(const std::vector<Expr>& exprs, const VarMap<Expr>& values) {
  return Substitution(values)(exprs);
}

Stmt substitute(const Stmt& stmt, const VarMap<Expr>& values, const BufferMap<Buffer>& buffers) {
  return Substitution(values, buffers)(stmt);
}

Stmt fresh_copy(const Stmt& stmt, const VarMap<Expr>& values) { return FreshCopy(values)(stmt); }

}  // namespace treadle
