// The kernel of a product with few rows. It computes the transpose, so that the weights are the larger operand of
// `mma`, and they go from memory to it through registers alone.
//
// `mma` wants four weights of two columns from each thread, but which ones makes no difference, so long as the
// activations and the sums agree. So a thread takes neighbouring columns and a run of the depth, whatever their
// packing, and pairs the weights that are cheapest to decode together.

#include <numeric>

#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/fetch.h"
#include "rules/few_rows.h"
#include "rules/gpu_map.h"
#include "rules/pairs.h"

namespace treadle {
namespace {

constexpr int64_t kWarpSize = threads_in(ThreadGroup::warp);
constexpr int64_t kQuads = kWarpSize / FewRows::kLanesAlongDepth;
/// Of one `mma`, and a thread's share of it.
constexpr int kMmaDepth = 16;
constexpr int64_t kThreadDepth = kMmaDepth / FewRows::kLanesAlongDepth;
/// Between the rows of sums in shared memory, so that they start in different banks.
constexpr int64_t kPadding = 4;

Buffer scratch(std::string name, DataType type, std::initializer_list<int64_t> extents, Scope scope = Scope::local) {
  std::vector<Expr> shape;
  for (const int64_t extent : extents) shape.push_back(int64(extent));
  return Buffer({.name = std::move(name), .type = type, .shape = std::move(shape), .scope = scope});
}

Expr sum_of(int64_t count, FunctionRef<Expr(const Expr&)> term) {
  Expr sum = term(int64(0));
  for (int64_t i = 1; i < count; ++i) sum = sum + term(int64(i));
  return sum;
}

/// A thread's elements of one operand: a line along the depth for each of its rows or columns, end to end.
struct Lines {
  std::vector<Expr> values;
  int64_t length;

  /// Pairs are `distance` apart.
  Expr pair(int64_t line, int64_t number, int64_t distance, const Pairing& pairing) const {
    const int64_t first = line * length + number / distance * 2 * distance + number % distance;
    return reinterpret(kUInt32, pairing(values[first], values[first + distance]));
  }
};

class KernelWriter {
 public:
  KernelWriter(const FewRows& product, const FewRowsTiling& tiling, Analyzer& analyzer)
      : product_(product),
        tiling_(tiling),
        analyzer_(analyzer),
        pairing_(product.type, analyzer),
        row_block_(axis("row_block", tiles_of(product.row.extent, tiling.rows()))),
        split_(axis("split", int64(tiling.splits))),
        column_block_(axis("column_block", tiles_of(product.column.extent, tiling.columns()))),
        warp_(axis("warp", int64(tiling.warps))),
        quad_(axis("quad", int64(kQuads))),
        lane_(axis("lane", int64(FewRows::kLanesAlongDepth))),
        sums_(scratch("sums", kFloat32, {tiling.row_tiles, tiling.column_tiles, 4})) {}

  /// `finish` takes the split, and the block's total at the product's batch, row and column.
  Stmt write(FunctionRef<Stmt(const Expr&, const Expr&)> finish) {
    std::vector<Stmt> body;
    for_each_sum([&](int64_t, int64_t, int64_t, const Load& sum) {
      body.emplace_back(Store{sums_, sum.indices, constant(kFloat32, 0)});
    });
    body.insert(body.end(), {whole_turns(), remainder(), add_up(finish)});

    const std::vector<Axis> grid{product_.batch, column_block_, split_, row_block_};
    const Var block("block", kInt64);
    Stmt work = Allocate{sums_, sequence(body)};
    VarMap<Expr> place = point_at(grid, block);
    const Stmt placed = substitute(work, place);
    return Launch{{{ThreadAxis::block_x, block, analyzer_.simplify(point_count(grid))},
                   {ThreadAxis::thread_x, lane_.var, lane_.extent},
                   {ThreadAxis::thread_y, quad_.var, quad_.extent},
                   {ThreadAxis::thread_z, warp_.var, warp_.extent}},
                  placed};
  }

 private:
  Axis axis(std::string name, const Expr& extent) {
    Axis result{Var(std::move(name), kInt64), analyzer_.simplify(extent)};
    analyzer_.bind_range(result.var, result.extent);
    return result;
  }

  int64_t thread_columns() const { return tiling_.columns() / kQuads; }
  int64_t workers() const { return tiling_.splits * tiling_.warps; }
  Expr worker() const { return split_.var * tiling_.warps + warp_.var; }
  Expr turns() const { return floor_div(product_.depth.extent, tiling_.depth()); }

  // Beyond an edge a thread repeats the last row or columns, and their sums are never stored.

  std::vector<Expr> own_rows() const {
    std::vector<Expr> rows;
    for (int64_t tile = 0; tile < tiling_.row_tiles; ++tile) {
      const Expr row = row_block_.var * tiling_.rows() + tile * FewRows::kTileRows + quad_.var;
      rows.push_back(minimum(row, product_.row.extent - 1));
    }
    return rows;
  }

  std::vector<Expr> own_columns() const {
    const int64_t unit = std::gcd(thread_columns(), analyzer_.known_factor(product_.column.extent));
    const Expr first = (column_block_.var * kQuads + quad_.var) * (thread_columns() / unit);
    const Expr last = floor_div(product_.column.extent, unit) - 1;
    std::vector<Expr> columns;
    for (int64_t i = 0; i < thread_columns(); ++i) columns.push_back(minimum(first + i / unit, last) * unit + i % unit);
    return columns;
  }

  std::vector<Expr> box(const Expr& operand, const Var& across, const std::vector<Expr>& lines,
                        const std::vector<Expr>& depths) const {
    std::vector<Expr> values;
    for (const Expr& line : lines) {
      for (const Expr& depth : depths) {
        values.push_back(value_at(operand, {{across, line}, {product_.depth.var, depth}}, analyzer_));
      }
    }
    return values;
  }

  /// Runs `body` for this warp's share of `count` steps, of which it has the `first`th.
  Stmt shared_out(const Expr& count, const Expr& first, FunctionRef<Stmt(const Expr&)> body) {
    const Axis turn = axis("turn", tiles_of(count - first, workers()));
    return For{turn.var, turn.extent, body(turn.var * workers() + first)};
  }

  Stmt whole_turns() {
    return shared_out(turns(), worker(), [&](const Expr& turn) {
      std::vector<Expr> depths;
      for (int64_t i = 0; i < tiling_.runs * tiling_.run; ++i) {
        const Expr run = lane_.var + i / tiling_.run * FewRows::kLanesAlongDepth;
        depths.push_back(turn * tiling_.depth() + run * tiling_.run + i % tiling_.run);
      }
      const VarSet own{lane_.var, quad_.var};
      const Fetched weights = fetch(box(product_.weight, product_.column.var, own_columns(), depths), own, analyzer_);
      const Fetched activations = fetch(box(product_.activation, product_.row.var, own_rows(), depths), own, analyzer_);
      const Lines lines{weights.values, std::ssize(depths)};
      return weights.before(
          activations.before(multiply(lines, {activations.values, lines.length}, cheapest_distance(lines))));
    });
  }

  /// What is too short for a turn is loaded an element at a time, first by the warps that had fewest turns.
  Stmt remainder() {
    const Expr& depth = product_.depth.extent;
    const Expr left = analyzer_.simplify(floor_mod(depth, tiling_.depth()));
    if (is_constant(left, 0)) return {};
    return shared_out(tiles_of(left, kMmaDepth), int64(workers() - 1) - worker(), [&](const Expr& step) {
      const Expr first = turns() * tiling_.depth() + step * kMmaDepth + lane_.var * kThreadDepth;
      const auto padded = [&](const Expr& operand, const Var& across, const std::vector<Expr>& lines) {
        const Expr value =
            if_then_else(lt(product_.depth.var, depth), cast(product_.type, operand), constant(product_.type, 0));
        Lines result{{}, kThreadDepth};
        for (const Expr& line : lines) {
          for (int64_t i = 0; i < kThreadDepth; ++i) {
            result.values.push_back(substitute(value, {{across, line}, {product_.depth.var, first + i}}));
          }
        }
        return result;
      };
      return multiply(padded(product_.weight, product_.column.var, own_columns()),
                      padded(product_.activation, product_.row.var, own_rows()), 1);
    });
  }

  int64_t cheapest_distance(const Lines& weights) const {
    std::pair<size_t, int64_t> best{SIZE_MAX, 1};
    for (int64_t distance = 1; distance <= tiling_.run / 2; ++distance) {
      if (tiling_.run % (2 * distance) != 0) continue;
      std::unordered_set<Expr, ByStructure, ByStructure> operations;
      for (int64_t number = 0; number < tiling_.run / 2; ++number) {
        walk(weights.pair(0, number, distance, pairing_), [&](const Expr& part) { operations.insert(part); });
      }
      best = std::min(best, {operations.size(), distance});
    }
    return best.second;
  }

  Stmt multiply(const Lines& weights, const Lines& activations, int64_t distance) const {
    const Buffer a = scratch("weights", kUInt32, {4});
    const Buffer b = scratch("activations", kUInt32, {tiling_.row_tiles, 2});
    const DataType type = product_.type;
    std::vector<Stmt> body;
    for (int64_t number = 0; number < weights.length / 2; number += 2) {
      for (int64_t i = 0; i < 2 * tiling_.row_tiles; ++i) {
        body.emplace_back(
            Store{b, {int64(i / 2), int64(i % 2)}, activations.pair(i / 2, number + i % 2, distance, pairing_)});
      }
      for (int64_t tile = 0; tile < tiling_.column_tiles; ++tile) {
        for (int64_t i = 0; i < 4; ++i) {
          body.emplace_back(Store{a, {int64(i)}, weights.pair(2 * tile + i % 2, number + i / 2, distance, pairing_)});
        }
        for (int64_t rows = 0; rows < tiling_.row_tiles; ++rows) {
          const Expr sum = AddressOf{sums_, {int64(rows), int64(tile), int64(0)}};
          const Mma mma{FewRows::kTileColumns,
                        FewRows::kTileRows,
                        kMmaDepth,
                        type,
                        type,
                        kFloat32,
                        kFloat32,
                        false,
                        sum,
                        AddressOf{a, {int64(0)}},
                        AddressOf{b, {int64(rows), int64(0)}},
                        sum};
          body.emplace_back(Evaluate{mma.call()});
        }
      }
    }
    return Allocate{a, Allocate{b, sequence(body)}};
  }

  /// Gives each sum's tile of rows, which of the thread's two rows there it is for, and which of its columns.
  void for_each_sum(FunctionRef<void(int64_t, int64_t, int64_t, const Load&)> action) const {
    for (int64_t tile = 0; tile < tiling_.row_tiles; ++tile) {
      for (int64_t row = 0; row < 2; ++row) {
        for (int64_t column = 0; column < thread_columns(); ++column) {
          action(tile, row, column, Load{sums_, {int64(tile), int64(column / 2), int64(column % 2 * 2 + row)}});
        }
      }
    }
  }

  /// The warps' sums meet in shared memory, and are added in the order of the warps.
  Stmt add_up(FunctionRef<Stmt(const Expr&, const Expr&)> finish) {
    const int64_t rows = std::min(tiling_.rows(), as_int(product_.row.extent).value_or(INT64_MAX));
    const int64_t columns = tiling_.columns();
    const Buffer parts = scratch("parts", kFloat32, {tiling_.warps, rows, columns + kPadding}, Scope::shared);
    std::vector<Stmt> body;
    std::vector<Expr> line;
    for_each_sum([&](int64_t tile, int64_t which, int64_t column, const Load& sum) {
      line.emplace_back(sum);
      if (column + 1 < thread_columns()) return;
      const Expr row = lane_.var * 2 + (tile * FewRows::kTileRows + which);
      const Expr places = Ramp{quad_.var * thread_columns(), int64(1), static_cast<int>(thread_columns())};
      body.emplace_back(If{lt(row, rows), Store{parts, {warp_.var, row, places}, concatenate(line)}});
      line.clear();
    });
    body.emplace_back(Evaluate{call(Intrinsic::cta_sync)});

    const int64_t threads = tiling_.warps * kWarpSize;
    const Axis round = axis("round", tiles_of(int64(rows * columns), threads));
    const Expr position =
        round.var * threads + (warp_.var * kQuads + quad_.var) * FewRows::kLanesAlongDepth + lane_.var;
    const Expr own_row = floor_div(position, columns);
    const Expr own_column = floor_mod(position, columns);
    const Expr row = row_block_.var * tiling_.rows() + own_row;
    const Expr column = column_block_.var * columns + own_column;
    const Var total("total", kFloat32);
    const Expr sum = sum_of(tiling_.warps, [&](const Expr& warp) { return Load{parts, {warp, own_row, own_column}}; });
    const Stmt store = substitute(finish(split_.var, total), {{product_.row.var, row}, {product_.column.var, column}});
    const Expr is_inside =
        both(lt(own_row, rows), both(lt(row, product_.row.extent), lt(column, product_.column.extent)));
    body.emplace_back(For{round.var, round.extent, If{is_inside, Let{total, sum, store}}});
    return Allocate{parts, sequence(body)};
  }

  const FewRows& product_;
  const FewRowsTiling& tiling_;
  Analyzer& analyzer_;
  Pairing pairing_;
  Axis row_block_, split_, column_block_;
  Axis warp_, quad_, lane_;
  Buffer sums_;
};

}  // namespace

Stmt few_rows_kernels(const FewRows& product, const FewRowsTiling& tiling, const RuleContext& context,
                      Analyzer& analyzer) {
  const auto store_results = [&](const Expr& total) {
    return substitute(product.epilogue, {{product.total, cast(product.total.type(), total)}});
  };
  KernelWriter writer(product, tiling, analyzer);
  if (tiling.splits == 1) return writer.write([&](const Expr&, const Expr& total) { return store_results(total); });

  const std::vector<Axis> axes{product.batch, product.row, product.column};
  const Buffer parts({.name = "split_sums",
                      .type = kFloat32,
                      .shape = {int64(tiling.splits), axes[0].extent, axes[1].extent, axes[2].extent}});
  const auto place = [&](const Expr& split) { return std::vector<Expr>{split, axes[0].var, axes[1].var, axes[2].var}; };
  const Stmt first =
      writer.write([&](const Expr& split, const Expr& total) -> Stmt { return Store{parts, place(split), total}; });

  const Expr points = analyzer.simplify(point_count(axes));
  const Axis thread{Var("thread", kInt64), int64(choose_threads(points, context))};
  const Axis block{Var("block", kInt64), tiles_of(points, thread.extent)};
  const Expr position = block.var * thread.extent + thread.var;
  const Var total("total", kFloat32);
  const Expr sum = sum_of(tiling.splits, [&](const Expr& split) { return Load{parts, place(split)}; });
  const Stmt second = substitute(Stmt(Let{total, sum, store_results(total)}), point_at(axes, position));
  return Allocate{parts, sequence({first, on_gpu(block, thread, If{lt(position, points), second})})};
}

}  // namespace treadle
