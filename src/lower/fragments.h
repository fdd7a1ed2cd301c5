// A small matrix in the registers of a warp, as `Intrinsic::mma` wants it, and the statements that move it.

#pragma once

#include "ir/stmt.h"

namespace treadle {

/// The matrix is cut into pieces of 8 rows. In each, lane l holds `run` adjacent elements of row l / 4, from column
/// l % 4 * run on. A lane keeps its runs one after another: down a band of `height` pieces, then along the band, and
/// then band by band.
struct Fragment {
  int rows;
  int columns;
  int run;
  int height;

  /// The operands of D = A @ transpose(B) + C.
  static Fragment a(int rows, int depth, DataType type);
  static Fragment b(int rows, int depth, DataType type);
  static Fragment c(int rows, int columns);

  int piece_columns() const { return 4 * run; }
  int pieces_across() const { return columns / piece_columns(); }
  int pieces() const { return rows / 8 * pieces_across(); }
  /// How many elements a lane holds.
  int share() const { return pieces() * run; }
};

/// Where a matrix is in a flat buffer. Rows are `stride` apart and contiguous; if it is transposed, columns are.
struct MatrixPlace {
  AddressOf start;
  Expr stride;
  bool is_transposed = false;
  bool has_aligned_lines = false;  ///< whether the contiguous rows or columns start at multiples of 16 bytes
};

/// `count` elements further into a flat buffer.
AddressOf advanced(const AddressOf& address, const Expr& count);

// Each of these is run by all the lanes of a warp, whose `registers` are where they keep their shares.

Stmt fill_fragment(const AddressOf& registers, int64_t share, const Expr& value);
Stmt load_fragment(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& from, const Expr& lane);
Stmt store_fragment(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& to, const Expr& lane);

struct FragmentProduct {
  int m, n, k;
  AddressOf d, a, b, c;
};
Stmt multiply_fragments(const FragmentProduct& product, int compute_capability);

}  // namespace treadle
