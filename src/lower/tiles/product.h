// A matrix product of tiles, as its three lowerings see it.

#pragma once

#include "lower/tiles/footprint.h"

namespace treadle::tiles {

/// A region with two axes that count. For A and B, the second is the one that the product sums over.
struct Matrix {
  Region region;
  std::array<size_t, 2> axes;
  std::optional<Footprint> footprint;
  Buffer view;  ///< its `plain_view`

  const Buffer& buffer() const { return region.buffer; }
  DataType type() const { return region.buffer->type; }
  int64_t extent(int side) const;
  /// Empty if it has no footprint.
  Steps steps(int side) const { return footprint ? footprint->steps(axes[side]) : Steps(); }
  /// The buffer's indices of an element.
  std::vector<Expr> at(const Expr& first, const Expr& second) const;
  /// Where an element is in `view`. For a tile in registers, the indices leave out what picks the thread.
  Expr address(const Expr& first, const Expr& second) const;
};

/// D = A @ B, or D += A @ B.
struct Product {
  Matrix d, a, b;
  Expr accumulates;
};

/// How the warps or warpgroups repeat one instruction's result along one side of D.
struct Repeats {
  Expr start;                    ///< what the thread's place adds to each index
  std::vector<int64_t> offsets;  ///< of the results that it holds
  Steps threads;

  /// For instructions that cover `side` indices, and are run by groups of `unit` threads.
  static std::optional<Repeats> of(const Matrix& d, int which, int64_t side, int64_t unit, const Holder& holder);
};

/// Whether D's registers are laid out as results of `mma.sync`, 16 x 8, by whole groups of `unit` threads.
bool has_result_fragments(const Matrix& d, int64_t unit, Context& context);

/// Whether each thread that computes D holds the elements of A (`which` is 0) or B (1) that tensor cores need of it.
bool has_operand_fragments(const Product& product, int which, Context& context);

/// The place of element `element` of a fragment of A or B, less what the lane adds.
std::array<int64_t, 2> fragment_place(int which, int element, DataType type);

/// A pointer to the fragment at these indices of a tile in registers, if its elements are adjacent and in order.
Expr fragment_pointer(const Matrix& matrix, int which, const Expr& first, const Expr& second, Context& context);

/// These give nothing if the types or the layouts do not suit the instruction. The first leaves its wait to the caller.
Stmt multiply_by_warpgroups(const Product& product, Context& context);
Stmt multiply_by_warps(const Product& product, Context& context);

}  // namespace treadle::tiles
