#include "lower/fragments.h"

#include <algorithm>

#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle {
namespace {

constexpr int kWordBytes = 4;

int elements_in_word(DataType type) { return std::max(kWordBytes / type.bytes(), 1); }
int tallest_band(int rows) { return std::min(rows / 8, 2); }

AddressOf run_of(const Fragment& fragment, const AddressOf& registers, int piece) {
  return advanced(registers, int64(piece) * fragment.run);
}

/// The element at a row and a column of one piece.
AddressOf element_of(const Fragment& fragment, const MatrixPlace& place, const Expr& piece, Expr row, Expr column) {
  const int height = fragment.height;
  const int across = fragment.pieces_across();
  row = row + (floor_div(piece, height * across) * height + floor_mod(piece, height)) * 8;
  column = column + floor_mod(floor_div(piece, height), across) * fragment.piece_columns();
  return advanced(place.start, place.is_transposed ? column * place.stride + row : row * place.stride + column);
}

/// A loop over the runs of elements that are contiguous in memory. `action` takes a run's registers and its place
/// there. As one statement, a store can be seen to need no barriers between its runs.
Stmt for_each_run(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& place, const Expr& lane,
                  const auto& action) {
  const int length = place.is_transposed ? 1 : fragment.run;
  const Var run("run", kInt64);
  const Expr held = run * length;
  const Expr column = floor_mod(lane, 4) * fragment.run + floor_mod(held, fragment.run);
  const AddressOf first = element_of(fragment, place, floor_div(held, fragment.run), floor_div(lane, 4), column);
  return For{run, int64(fragment.share() / length), action(advanced(registers, held), first, length),
             LoopKind::unrolled};
}

std::vector<Expr> run_from(const AddressOf& first, int length) {
  return {length == 1 ? first.indices[0] : Ramp{first.indices[0], int64(1), length}};
}

/// Each eight lanes point at the lines of one piece.
Stmt load_by_ldmatrix(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& from, const Expr& lane) {
  const int count = std::min(fragment.pieces(), 4);
  const Expr line = floor_mod(lane, 8);
  std::vector<Stmt> steps;
  for (int first = 0; first < fragment.pieces(); first += count) {
    const Expr piece = floor_mod(floor_div(lane, 8), count) + first;
    std::vector<Expr> operands{boolean(from.is_transposed), constant(kInt32, count), StringImm{".b16"},
                               from.is_transposed ? element_of(fragment, from, piece, int64(0), line)
                                                  : element_of(fragment, from, piece, line, int64(0))};
    for (int i = 0; i < count; ++i) operands.emplace_back(run_of(fragment, registers, first + i));
    steps.emplace_back(Evaluate{Call{kVoid, Intrinsic::ldmatrix, operands}});
  }
  return sequence(steps);
}

}  // namespace

Fragment Fragment::a(int rows, int depth, DataType type) {
  return {rows, depth, elements_in_word(type), tallest_band(rows)};
}
Fragment Fragment::b(int rows, int depth, DataType type) { return {rows, depth, elements_in_word(type), 1}; }
Fragment Fragment::c(int rows, int columns) { return {rows, columns, 2, tallest_band(rows)}; }

AddressOf advanced(const AddressOf& address, const Expr& count) {
  return {address.buffer, {address.indices[0] + cast(kInt64, count)}};
}

Stmt fill_fragment(const AddressOf& registers, int64_t share, const Expr& value) {
  const Var i("i", kInt64);
  const Store store{registers.buffer, advanced(registers, i).indices, cast(registers.buffer->type, value)};
  return For{i, int64(share), store, LoopKind::unrolled};
}

Stmt load_fragment(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& from, const Expr& lane) {
  const Buffer& memory = from.start.buffer;
  const bool moves_words = fragment.run * memory->type.bytes() == kWordBytes;
  if (is_shared(memory->scope) && from.has_aligned_lines && moves_words && (!from.is_transposed || fragment.run == 2)) {
    return load_by_ldmatrix(fragment, registers, from, lane);
  }
  return for_each_run(fragment, registers, from, lane, [](const AddressOf& held, const AddressOf& first, int length) {
    return Store{held.buffer, run_from(held, length), Load{first.buffer, run_from(first, length)}};
  });
}

Stmt store_fragment(const Fragment& fragment, const AddressOf& registers, const MatrixPlace& to, const Expr& lane) {
  return for_each_run(fragment, registers, to, lane, [](const AddressOf& held, const AddressOf& first, int length) {
    std::vector<Expr> values(length);  // scalars, since warp memory has no vectors
    for (int i = 0; i < length; ++i) values[i] = Load{held.buffer, advanced(held, int64(i)).indices};
    return Store{first.buffer, run_from(first, length), concatenate(values)};
  });
}

Stmt multiply_fragments(const FragmentProduct& product, int compute_capability) {
  const Fragment a = Fragment::a(product.m, product.k, product.a.buffer->type);
  const Fragment b = Fragment::b(product.n, product.k, product.b.buffer->type);
  const Fragment c = Fragment::c(product.m, product.n);
  const int depth = compute_capability < 80 ? 1 : std::min(a.pieces_across(), 2);  // of one instruction, in pieces
  Mma mma{.m = 8 * a.height,
          .n = 8,
          .k = depth * a.piece_columns(),
          .a = product.a.buffer->type,
          .b = product.b.buffer->type,
          .c = product.c.buffer->type,
          .d = product.d.buffer->type};
  std::vector<Stmt> steps;
  for (int k = 0; k < a.pieces_across(); k += depth) {
    for (int band = 0; band < product.m / mma.m; ++band) {
      for (int column = 0; column < c.pieces_across(); ++column) {
        const int sum = (band * c.pieces_across() + column) * c.height;
        mma.a_pointer = run_of(a, product.a, (band * a.pieces_across() + k) * a.height);
        mma.b_pointer = run_of(b, product.b, column * b.pieces_across() + k);
        mma.c_pointer = run_of(c, k == 0 ? product.c : product.d, sum);
        mma.d_pointer = run_of(c, product.d, sum);
        steps.emplace_back(Evaluate{mma.call()});
      }
    }
  }
  return sequence(steps);
}

}  // namespace treadle
