#pragma once

#include "ir/traverse.h"

namespace treadle {

/// The place of an element among those that the buffer spans.
Expr flat_index(const Buffer& buffer, const std::vector<Expr>& indices);

/// Rewrites loads to go through views of one axis, which are for the caller to declare.
class BufferFlattener : public Rewriter {
 public:
  std::vector<Buffer> views;
  bool has_strides = false;  ///< some buffer had strides of its own

  Expr index_of(const Buffer& buffer, const std::vector<Expr>& indices) { return flat_index(buffer, (*this)(indices)); }
  Buffer view_of(const Buffer& buffer);

 private:
  Expr rewrite(const Expr& expr) override;
};

}  // namespace treadle
