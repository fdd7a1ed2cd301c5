// Traversals. All of them visit a shared expression once a statement, and survive any depth.

#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/function.h"
#include "support/function_ref.h"

namespace treadle {

/// Calls the lambda that takes the node of an expression or statement. `const auto&` catches the rest.
template <class Handle, class... Lambdas>
decltype(auto) match(const Handle& handle, Lambdas&&... lambdas) {
  return std::visit(Overloaded{std::forward<Lambdas>(lambdas)...}, handle.node());
}

/// The direct operands, in order.
void for_each_operand(const Expr& expr, FunctionRef<void(const Expr&)> action);
/// `expr` over new operands, with no folding. It is `expr` itself if none changed.
Expr map_operands(const Expr& expr, FunctionRef<Expr(const Expr&)> change);

/// A read-only traversal with state. Override `visit`, and recurse through `operator()`, which ignores absent handles.
/// The place where a variable is bound is not a use of it; the shape of a buffer is visited where it is declared.
class Visitor {
 public:
  virtual ~Visitor() = default;
  void operator()(const Expr& expr);
  void operator()(const Stmt& stmt);

 protected:
  virtual void visit(const Expr& expr) { visit_children(expr); }
  virtual void visit(const Stmt& stmt) { visit_children(stmt); }
  void visit_children(const Expr& expr);
  void visit_children(const Stmt& stmt);
  void visit_layout(const Buffer& buffer);

 private:
  std::unordered_map<const void*, Expr> seen_;  // holds each node, so that no address is reused
};

/// A rewrite with state. Override `rewrite`, and recurse through `operator()`, which passes absent handles through.
/// New nodes take the site of the node being rewritten, and whatever does not change is shared.
class Rewriter {
 public:
  virtual ~Rewriter() = default;
  Expr operator()(const Expr& expr);
  Stmt operator()(const Stmt& stmt);
  std::vector<Expr> operator()(const std::vector<Expr>& exprs);
  Function operator()(const Function& function);

 protected:
  virtual Expr rewrite(const Expr& expr) { return rewrite_children(expr); }
  virtual Stmt rewrite(const Stmt& stmt) { return rewrite_children(stmt); }
  /// Called where a variable is bound. Its uses become the result.
  virtual Var rebind(const Var& var) { return var; }
  /// Called where a buffer is declared. Its uses become the result. By default this rewrites its layout.
  virtual Buffer redeclare(const Buffer& buffer);

  Expr rewrite_children(const Expr& expr);
  Stmt rewrite_children(const Stmt& stmt);

  /// For overrides that handle a binding node themselves: call the hooks above, and record the answer.
  Var bind(const Var& var);
  Buffer declare(const Buffer& buffer);
  /// From here on, uses of the first become the second.
  void replace(const Var& var, Expr value) { variables_[var] = std::move(value); }
  void replace(const Buffer& buffer, Buffer other) { buffers_[buffer] = std::move(other); }
  const Buffer& replacement(const Buffer& buffer) const;

  /// Rewrites `expr` without using or adding to what is remembered of shared nodes. For state that changes within one
  /// statement, as what is known does under a lazy select.
  Expr rewrite_apart(const Expr& expr);

 private:
  using Memory = std::unordered_map<const void*, std::pair<Expr, Expr>>;

  Memory rewritten_;
  VarMap<Expr> variables_;
  BufferMap<Buffer> buffers_;
};

namespace detail {

template <class Lambda, class Result, class Node>
Node argument_of(Result (Lambda::*)(const Node&) const);

/// Calls `lambda` if it takes this handle, or the node that the handle holds, and gives the result to `use`.
template <class Handle, class Lambda, class Use>
void offer(const Handle& handle, const Lambda& lambda, const Use& use) {
  using Node = decltype(argument_of(&Lambda::operator()));
  if constexpr (std::is_same_v<Node, Handle>) {
    use([&] { return lambda(handle); });
  } else if constexpr (std::is_same_v<Node, Var> && std::is_same_v<Handle, Expr>) {
    if (const Var var = Var::from(handle)) use([&] { return lambda(var); });
  } else if constexpr (kIsOneOf<Node, std::remove_cvref_t<decltype(handle.node())>>) {
    if (const Node* node = handle.template as<Node>()) use([&] { return lambda(*node); });
  }
}

void walk(const Expr& root, FunctionRef<void(const Expr&)> on_expr, FunctionRef<void(const Stmt&)> on_stmt);
void walk(const Stmt& root, FunctionRef<void(const Expr&)> on_expr, FunctionRef<void(const Stmt&)> on_stmt);
Expr rewrite(const Expr& root, FunctionRef<Expr(const Expr&)> on_expr, FunctionRef<Stmt(const Stmt&)> on_stmt);
Stmt rewrite(const Stmt& root, FunctionRef<Expr(const Expr&)> on_expr, FunctionRef<Stmt(const Stmt&)> on_stmt);

}  // namespace detail

/// Calls each lambda on the nodes that it takes, children first. A lambda takes a const reference to a node type, to
/// `Var`, or to `Expr` or `Stmt` for all of them.
template <class Root, class... Lambdas>
void walk(const Root& root, const Lambdas&... lambdas) {
  const auto each = [&](const auto& handle) {
    (detail::offer(handle, lambdas, [](const auto& call) { call(); }), ...);
  };
  detail::walk(root, each, each);
}

/// Rewrites bottom-up. Lambdas take nodes as for `walk`, and return a replacement, or nullopt to leave the node.
template <class Root, class... Lambdas>
auto rewrite(const Root& root, const Lambdas&... lambdas) {
  const auto each = [&]<class Handle>(const Handle& handle) {
    std::optional<Handle> result;
    const auto keep_first = [&](const auto& call) {
      if (!result) result = call();
    };
    (detail::offer(handle, lambdas, keep_first), ...);
    return result.value_or(handle);
  };
  return detail::rewrite(root, each, each);
}

}  // namespace treadle
