// Makes the statements of a kernel that works on tiles. docs/tiles.md says what they mean.

#pragma once

#include "ir/layout.h"

namespace treadle {

/// The call, as a statement.
Stmt perform(Intrinsic intrinsic, std::vector<Expr> operands = {});

/// Loops over `variables`, each up to its extent, whose iterations a group of threads share.
Stmt spread_over(const std::vector<std::pair<Var, int64_t>>& variables, ThreadGroup group, Stmt body);

/// The matrix of `rows` x `columns` that starts at `corner` and lies along the buffer's last two axes.
Expr matrix_at(const Buffer& buffer, std::vector<Expr> corner, int64_t rows, int64_t columns);

/// By TMA. `barrier` is absent for a store, and `blocks` is the mask of a multicast.
Stmt copy_in_bulk(ThreadGroup group, const Expr& to, const Expr& from, const Expr& barrier = {}, int blocks = 0);

struct TileProduct {
  Expr result, left, right;
  bool transposes_left = false;
  bool transposes_right = false;
  Expr accumulates;
  bool waits = true;

  Stmt statement(ThreadGroup group) const;
};

/// A buffer for the caller to allocate: in registers if the layout is spread, and otherwise in dynamic shared memory.
Buffer tile_buffer(std::string name, DataType type, const std::vector<int64_t>& shape, const Layout& layout);

}  // namespace treadle
