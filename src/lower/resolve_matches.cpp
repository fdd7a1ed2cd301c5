// Replaces each matched buffer by its source.
//
//   Row = match_buffer(A[i, 4:12], (8,), strides=[s])
//   Row[j] = s                                           =>     A[i, 4 + j] = 1
//
// Also drops the regions that blocks declare: nothing in lowering may trust them.

#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/passes.h"

namespace treadle {
namespace {

class MatchResolver : public Rewriter {
 public:
  explicit MatchResolver(const Function& function) : bound_(layout_variables(function)) {}

 private:
  Var rebind(const Var& var) override {
    bound_.insert(var);
    return var;
  }

  Expr rewrite(const Expr& expr) override {
    const Expr result = rewrite_children(expr);
    if (const auto* load = result.as<Load>(); load && matches_.contains(load->buffer)) return redirected(*load);
    if (const auto* to = result.as<AddressOf>(); to && matches_.contains(to->buffer)) return redirected(*to);
    return result;
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* block = stmt.as<Block>()) return rewrite_block(*block);
    const Stmt result = rewrite_children(stmt);
    const auto* store = result.as<Store>();
    return store && matches_.contains(store->buffer) ? redirected(*store) : result;
  }

  Stmt rewrite_block(Block block) {
    for (const Iterator& iterator : block.iterators) bound_.insert(iterator.var);
    // Alignments name buffers by their place among the outputs, so that list stays.
    block.writes = block.alignments.empty() ? std::nullopt : std::optional(writes_of(block));
    block.reads.reset();
    const VarSet bound_outside = block.matches.empty() ? VarSet() : bound_;
    for (const Match& alias : block.matches) resolve(alias);
    for (size_t i = 0; block.writes && i < block.writes->size(); ++i) {
      Region& region = (*block.writes)[i];
      while (matches_.contains(region.buffer)) region = matches_[region.buffer].source;
    }
    const bool has_matches = !std::exchange(block.matches, {}).empty();
    Stmt result = rewrite_children(Stmt(std::move(block)));
    if (has_matches) bound_ = bound_outside;
    return result;
  }

  template <class Node>
  Node redirected(Node node) {
    while (matches_.contains(node.buffer)) {
      const Match& alias = matches_[node.buffer];
      node.indices = source_indices(alias, node.indices);
      node.buffer = alias.source.buffer;
    }
    return node;
  }

  void resolve(Match alias) {
    const SiteScope here(alias.buffer.site());
    const Buffer buffer = alias.buffer;
    alias.source.buffer = replacement(alias.source.buffer);
    for (Range& range : alias.source.ranges) range = {(*this)(range.min), (*this)(range.extent)};
    matches_[buffer] = alias;

    const AddressOf first = redirected(AddressOf{buffer, std::vector(buffer.rank(), constant(kInt32, 0))});
    const std::vector<Expr> strides = strides_of(first.buffer);
    const size_t dropped = alias.source.ranges.size() - buffer.rank();
    for (size_t axis = 0; axis < dropped; ++axis)
      unify(buffer, "a dropped extent", int64(1), alias.source.ranges[axis].extent);
    for (size_t axis = 0; axis < buffer.rank(); ++axis) {
      unify(buffer, "an extent", buffer->shape[axis], alias.source.ranges[dropped + axis].extent);
      if (buffer->strides.empty()) continue;
      unify(buffer, "a stride", buffer->strides[axis], strides[strides.size() - buffer.rank() + axis]);
    }
    if (buffer->offset) {
      Expr offset = first.buffer->offset ? first.buffer->offset : int64(0);
      for (size_t axis = 0; axis < strides.size(); ++axis) offset = offset + first.indices[axis] * strides[axis];
      unify(buffer, "an offset", buffer->offset, offset);
    }
    replace(buffer->data, first.buffer->data);
  }

  /// Binds `declared` if it is a new variable, and otherwise checks it.
  void unify(const Buffer& buffer, std::string_view role, const Expr& declared, const Expr& actual) {
    if (const Var var = Var::from(declared); var && bound_.insert(var).second) {
      replace(var, cast(var.type(), actual));
    } else if (analyzer_.can_prove(ne((*this)(declared), actual))) {
      throw ProgramError("`{}` has {} of {}, but the region that it matches has {}", buffer, role, declared,
                         analyzer_.simplify(actual));
    }
  }

  Analyzer analyzer_{Arithmetic::indices};
  VarSet bound_;
  BufferMap<Match> matches_;
};

}  // namespace

Function resolve_matches(const Function& function, const Target& /*target*/) {
  return MatchResolver(function)(function);
}

}  // namespace treadle
