// The kernel of a product with few rows. It computes the transpose, so that the weights are the larger operand of
// `mma`, and they go from memory to it through registers alone.
//
// `mma` wants four weights of two columns from each thread, but which ones makes no difference, so long as the
// activations and the sums agree. So a thread takes a run of the depth, whatever its packing, and pairs the weights
// that are cheapest to decode together. The activations are put in the same order on their way to shared memory.
//
//   for turn in the team's turns:
//     stage(activations[turn]); sync()
//     sums += decode(words[turn]) @ staged; sync()
//     start loading turn + stages

#include <numeric>

#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/substitute.h"
#include "ir/tile_calls.h"
#include "rules/few_rows/block.h"
#include "rules/few_rows/fetch.h"
#include "rules/few_rows/pairs.h"

namespace treadle {
namespace {

/// A thread's share of the depth of one `mma`.
constexpr int64_t kThreadDepth = FewRows::kTileDepth / FewRows::kLanes;
constexpr int64_t kWordsInVector = 4;

/// A thread's elements of one operand: lines along the depth, end to end.
struct Lines {
  std::span<const Expr> values;
  int64_t length;
  int64_t distance = 1;  ///< between the two of a pair

  Expr pair(int64_t line, int64_t number, const Pairing& pairing) const {
    const int64_t first = line * length + number / distance * 2 * distance + number % distance;
    return reinterpret(kUInt32, pairing(values[first], values[first + distance]));
  }
};

/// A part of a run of activations, which one thread stages.
struct Piece {
  Expr is_needed, row, run, first;
};

class KernelWriter {
 public:
  KernelWriter(const FewRowsBlock& block, const Expr& part)
      : block_(block),
        product_(block.product),
        tiling_(block.tiling),
        analyzer_(block.analyzer),
        pairing_(product_.type, analyzer_),
        columns_(block.own_columns()),
        worker_((tiling_.is_cluster ? block.rank.var : part) * tiling_.teams + block.team()),
        sums_(block.make_sums("sums")),
        staged_(scratch("staged", kUInt32,
                        {tiling_.teams, tiling_.runs, tiling_.rows, FewRows::kLanes, tiling_.run_pitch()},
                        Scope::shared)) {}

  Stmt write() const { return block_.launch(sums_, sequence({clear(sums_), whole_turns(), remainder()})); }

 private:
  int64_t workers() const { return tiling_.parts * tiling_.teams; }
  Expr turns() const { return floor_div(product_.depth.extent, tiling_.depth()); }
  /// The block's row that this thread gives to `mma`.
  Expr own_row(int64_t tile) const { return minimum(block_.quad.var + tile * FewRows::kTileRows, tiling_.rows - 1); }

  Stmt clear(const Buffer& sums) const {
    std::vector<Stmt> stores;
    block_.for_each_sum([&](int64_t, int64_t, int64_t, const std::vector<Expr>& indices) {
      stores.emplace_back(Store{sums, indices, constant(kFloat32, 0)});
    });
    return sequence(stores);
  }

  Stmt sync_team() const {
    if (tiling_.team_warps == 1) return perform(Intrinsic::warp_sync);
    if (tiling_.teams == 1) return perform(Intrinsic::cta_sync);
    return perform(Intrinsic::named_sync, {cast(kInt32, block_.team() + 1), constant(kInt32, tiling_.team_threads())});
  }

  Fetched fetched(const std::vector<Expr>& values) const {
    return fetch(values, {block_.lane.var, block_.quad.var}, analyzer_);
  }

  /// For each run, and each of the thread's columns: `length` values from `offset` on.
  Fetched by_column(const Expr& operand, const Expr& start, const Expr& offset, int64_t length) const {
    std::vector<Expr> values;
    for (int64_t run = 0; run < tiling_.runs; ++run) {
      for (const Expr& column : columns_) {
        for (int64_t i = 0; i < length; ++i) {
          const Expr depth = start + offset + (run * FewRows::kLanes * tiling_.run + i);
          values.push_back(value_at(operand, {{product_.column.var, column}, {product_.depth.var, depth}}, analyzer_));
        }
      }
    }
    return fetched(values);
  }

  /// The team's threads take the pieces of a turn's activations in the order of memory.
  std::vector<Piece> own_pieces(int64_t length) const {
    const int64_t in_row = tiling_.depth() / length;
    const int64_t count = tiling_.rows * in_row;
    std::vector<Piece> pieces;
    for (int64_t first = 0; first < count; first += tiling_.team_threads()) {
      const Expr number = floor_mod(block_.thread(), tiling_.team_threads()) + first;
      const Expr depth = floor_mod(number, in_row) * length;
      pieces.push_back({lt(number, count), minimum(floor_div(number, in_row), tiling_.rows - 1),
                        floor_div(depth, tiling_.run), floor_mod(depth, tiling_.run)});
    }
    return pieces;
  }

  Fetched activations_of(const std::vector<Piece>& pieces, int64_t length, const Expr& start) const {
    std::vector<Expr> values;
    for (const Piece& piece : pieces) {
      const Expr row = analyzer_.simplify(block_.row_at(piece.row));
      const Expr first = analyzer_.simplify(start + piece.run * tiling_.run + piece.first);
      for (int64_t i = 0; i < length; ++i) {
        values.push_back(
            value_at(product_.activation, {{product_.row.var, row}, {product_.depth.var, first + i}}, analyzer_));
      }
    }
    return fetched(values);
  }

  Stmt stage(const std::vector<Piece>& pieces, const Lines& activations) const {
    std::vector<Stmt> stores;
    for (const Piece& piece : pieces) {
      std::vector<Expr> words;
      while (std::ssize(words) < activations.length / 2) {
        words.push_back(activations.pair(std::ssize(stores), std::ssize(words), pairing_));
      }
      const std::vector<Expr> place{block_.team(), floor_div(piece.run, FewRows::kLanes), piece.row,
                                    floor_mod(piece.run, FewRows::kLanes),
                                    adjacent(floor_div(piece.first, 2), std::ssize(words))};
      stores.emplace_back(If{piece.is_needed, Store{staged_, place, concatenate(words)}});
    }
    return sequence(stores);
  }

  int64_t cheapest_distance(std::span<const Expr> weights) const {
    std::pair<size_t, int64_t> best{SIZE_MAX, 1};
    for (int64_t distance = 1; distance <= tiling_.run / 2; ++distance) {
      if (tiling_.run % (2 * distance) != 0) continue;
      std::unordered_set<Expr, ByStructure, ByStructure> operations;
      for (int64_t number = 0; number < tiling_.run / 2; ++number) {
        const Expr pair = Lines{weights, tiling_.run, distance}.pair(0, number, pairing_);
        walk(pair, [&](const Expr& part) { operations.insert(part); });
      }
      best = std::min(best, {operations.size(), distance});
    }
    return best.second;
  }

  Stmt whole_turns() const {
    const Axis round = block_.axis("turn", tiles_of(turns() - worker_, workers()));
    const Expr start = (round.var * workers() + worker_) * tiling_.depth();
    const Fetched weights = by_column(product_.weight, start, block_.lane.var * tiling_.run, tiling_.run);
    const Fetched scales = product_.scale ? by_column(product_.scale, start, int64(0), 1) : Fetched();
    const int64_t distance = cheapest_distance(weights.values);
    const int64_t whole_vectors = std::lcm(2 * distance, 2 * kWordsInVector);
    const int64_t length = tiling_.run % whole_vectors == 0 ? whole_vectors : tiling_.run;
    const std::vector<Piece> pieces = own_pieces(length);
    const Fetched activations = activations_of(pieces, length, start);

    std::vector<Stmt> work{stage(pieces, {activations.values, length, distance}), sync_team()};
    const int64_t count = tiling_.thread_columns();
    for (int64_t run = 0; run < tiling_.runs; ++run) {
      const Lines lines{std::span(weights.values).subspan(run * count * tiling_.run), tiling_.run, distance};
      const auto staged = [&](int64_t tile, int64_t first, int64_t words) {
        return Load{staged_,
                    {block_.team(), int64(run), own_row(tile), block_.lane.var, adjacent(int64(first), words)}};
      };
      work.push_back(accumulate(lines, std::span(scales.values).subspan(product_.scale ? run * count : 0), staged));
    }
    work.push_back(sync_team());

    Loads loads = activations.loads;
    for (const Fetched* each : {&scales, &weights}) loads.insert(loads.end(), each->loads.begin(), each->loads.end());
    return Allocate{staged_, loading_ahead(round, loads, tiling_.stages, sequence(work))};
  }

  /// What is too short for a turn is loaded an element at a time, first by the teams that had fewest turns.
  Stmt remainder() const {
    const Expr& depth = product_.depth.extent;
    const Expr left = analyzer_.simplify(floor_mod(depth, tiling_.depth()));
    if (is_constant(left, 0)) return {};
    const Expr order = int64(workers() - 1) - worker_;
    const Axis round = block_.axis("step", tiles_of(tiles_of(left, FewRows::kTileDepth) - order, workers()));
    const Expr start = turns() * tiling_.depth() + (round.var * workers() + order) * FewRows::kTileDepth;
    const auto padded = [&](const Expr& operand, const Var& across, const Expr& line, std::vector<Expr>& values) {
      for (int64_t i = 0; i < kThreadDepth; ++i) {
        const Expr at = start + block_.lane.var * kThreadDepth + i;
        const Expr value = substitute(operand, {{across, line}, {product_.depth.var, at}});
        values.push_back(if_then_else(lt(at, depth), cast(product_.type, value), constant(product_.type, 0)));
      }
    };
    std::vector<Expr> weights;
    std::vector<Expr> scales;
    for (const Expr& column : columns_) {
      padded(product_.weight, product_.column.var, column, weights);
      if (!product_.scale) continue;
      scales.push_back(substitute(product_.scale, {{product_.column.var, column}, {product_.depth.var, start}}));
    }
    const auto activations = [&](int64_t tile, int64_t /*first*/, int64_t /*words*/) {
      std::vector<Expr> values;
      padded(product_.activation, product_.row.var, block_.row_at(own_row(tile)), values);
      return reinterpret(kUInt32.with_lanes(2), concatenate(values));
    };
    return For{round.var, round.extent, accumulate({weights, kThreadDepth}, scales, activations)};
  }

  /// Gives words of pairs for a tile of rows, by the number of the first and their count.
  using Activations = FunctionRef<Expr(int64_t, int64_t, int64_t)>;

  Stmt accumulate(const Lines& weights, std::span<const Expr> scales, Activations activations) const {
    if (scales.empty()) return multiply(sums_, weights, activations);
    const Buffer group = block_.make_sums("group_sums");
    std::vector<Stmt> body{clear(group), multiply(group, weights, activations)};
    block_.for_each_sum([&](int64_t, int64_t, int64_t column, const std::vector<Expr>& at) {
      body.emplace_back(Store{sums_, at, Expr(Load{sums_, at}) + scales[column] * Expr(Load{group, at})});
    });
    return Allocate{group, sequence(body)};
  }

  Stmt multiply(const Buffer& sums, const Lines& weights, Activations activations) const {
    const Buffer a = scratch("weights", kUInt32, {4});
    const Buffer b = scratch("activations", kUInt32, {tiling_.row_tiles(), kWordsInVector});
    Mma mma{FewRows::kTileColumns,
            FewRows::kTileRows,
            FewRows::kTileDepth,
            product_.type,
            product_.type,
            kFloat32,
            kFloat32};
    mma.a_pointer = AddressOf{a, {int64(0)}};
    std::vector<Stmt> body;
    for (int64_t number = 0; number < weights.length / 2; number += 2) {
      const int64_t word = number % kWordsInVector;
      const int64_t words = std::min(kWordsInVector, weights.length / 2 - number);
      for (int64_t tile = 0; word == 0 && tile < tiling_.row_tiles(); ++tile) {
        body.emplace_back(Store{b, {int64(tile), adjacent(int64(0), words)}, activations(tile, number, words)});
      }
      for (int64_t across = 0; across < tiling_.column_tiles; ++across) {
        for (int64_t i = 0; i < 4; ++i) {
          body.emplace_back(Store{a, {int64(i)}, weights.pair(2 * across + i % 2, number + i / 2, pairing_)});
        }
        for (int64_t tile = 0; tile < tiling_.row_tiles(); ++tile) {
          mma.b_pointer = AddressOf{b, {int64(tile), int64(word)}};
          mma.c_pointer = mma.d_pointer = AddressOf{sums, {int64(tile), int64(across), int64(0)}};
          body.emplace_back(Evaluate{mma.call()});
        }
      }
    }
    return Allocate{a, Allocate{b, sequence(body)}};
  }

  const FewRowsBlock& block_;
  const FewRows& product_;
  const FewRowsTiling& tiling_;
  Analyzer& analyzer_;
  Pairing pairing_;
  std::vector<Expr> columns_;
  Expr worker_;  ///< this team's number among all that share the depth
  Buffer sums_;
  Buffer staged_;
};

}  // namespace

Stmt few_rows_kernel(const FewRows& product, const FewRowsTiling& tiling, const Expr& part, Analyzer& analyzer) {
  return KernelWriter(FewRowsBlock(product, tiling, analyzer), part).write();
}

}  // namespace treadle
