// The rule for contractions on a CPU.
//
//   for each block of the result, in parallel:
//     for each block of the depth:
//       pack the right operand's panels, which stay in the second cache
//       for each few rows:
//         pack them, for the first cache
//         for each panel: prefetch some of the next rows, add up a tile in registers, and add that to the totals
//         after the last block of the depth, run the epilogue on these rows
//
// No sum is shared among threads, so results do not depend on their number.

#include <cmath>
#include <numeric>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/cpu/panels.h"
#include "rules/cpu/vectors.h"
#include "rules/cpu/work.h"
#include "rules/matrix_operand.h"
#include "rules/partial_sums.h"
#include "rules/reduce/writer.h"
#include "rules/rules.h"

namespace treadle {
namespace {

/// With fewer rows or columns, packing an operand takes longer than its products.
constexpr int64_t kFewestRows = 5;
constexpr int64_t kFewestTerms = 4;
constexpr int64_t kMostTileRows = 12;
constexpr int64_t kMostBlockRows = 1024;
/// The products that packing one element is worth.
constexpr double kProductsInPacking = 12;

struct CpuTiling {
  int lanes;
  int64_t tile_rows, tile_columns;  ///< in registers
  int64_t strip_rows;               ///< that are packed at once
  int64_t block_rows, block_columns;
  int64_t runs, run_length;  ///< of a block of the depth
};

void choose_register_tile(CpuTiling& tiling, const Contraction& sums, const RuleContext& context) {
  constexpr double kLatency = 9.5;  // with just eight totals, any delay shows
  const int registers = context.target.vector_registers;
  const int64_t rows = likely_size(sums.rows.size);
  const int64_t columns = likely_size(sums.columns.size);
  std::vector<std::pair<int64_t, int64_t>> tiles;
  std::vector<double> costs;
  for (int64_t vectors = registers / 8; vectors >= 1; --vectors) {
    // Beside the totals, registers hold one term's vectors and a broadcast or two.
    for (int64_t height = std::min((registers - vectors - 1) / vectors, kMostTileRows); height >= 1; --height) {
      // Half cycles for one term: two products or two loads start in a cycle, and a product takes four.
      const double cost = static_cast<double>(parts_of(rows, height) * parts_of(columns, vectors * tiling.lanes)) *
                          (std::max(static_cast<double>(std::max(height * vectors, height + vectors)), kLatency) + 0.5);
      tiles.emplace_back(height, vectors);
      costs.push_back(cost);
    }
  }
  const auto [height, vectors] = tiles[context.choose_cheapest(costs, [&](size_t each) -> RuleContext::Settings {
    return {{"tile_rows", tiles[each].first}, {"tile_vectors", tiles[each].second}};
  })];
  tiling.tile_rows = context.choose("tile_rows", height);
  tiling.tile_columns = context.choose("tile_vectors", vectors) * tiling.lanes;
}

void choose_depth(CpuTiling& tiling, const Contraction& sums, int bytes, const RuleContext& context) {
  constexpr int64_t kRunStep = 32;  // so that runs start with a vector and with a packed word
  const int64_t usual = context.target.first_cache_bytes / (32 * bytes);
  const int64_t wanted = context.choose("depth", usual, around(usual));
  const std::optional<int64_t> inner = as_int(sums.depth.axes.back().extent);
  tiling.runs = 1;
  tiling.run_length = wanted;
  if (!inner) return;
  // One block is worth some more depth, since its totals never leave the first cache.
  const auto blocks_in = [&](int64_t depth) { return 4 * depth <= 7 * wanted ? 1 : (depth + wanted / 2) / wanted; };
  const int64_t count = blocks_in(*inner);
  tiling.run_length = count == 1 ? *inner : even_length(*inner, count, kRunStep);
  const int64_t outer = std::max<int64_t>(likely_size(sums.depth.size) / *inner, 1);
  if (count == 1) tiling.runs = even_length(outer, std::min(blocks_in(outer * *inner), outer), 1);
}

/// Large blocks pack each element fewer times, and small ones keep more threads busy.
void choose_blocks(CpuTiling& tiling, const Contraction& sums, int bytes, const RuleContext& context) {
  const Target& target = context.target;
  const int64_t rows = likely_size(sums.rows.size);
  const int64_t columns = likely_size(sums.columns.size);
  const int64_t widest =
      std::max(target.second_cache_bytes / 2 / (tiling.runs * tiling.run_length * bytes), tiling.tile_columns);
  const int64_t tallest = as_int(sums.rows.size) ? kMostBlockRows : kMostBlockRows / 4;
  const double cycles = likely_tiles(sums.batch.size, 1) * likely_tiles(sums.rows.size, 1) *
                        likely_tiles(sums.columns.size, tiling.lanes) * likely_tiles(sums.depth.size, 1);
  const double threads = std::clamp<double>(std::floor(cycles / kLeastTaskCycles), 1, target.processors);
  const auto choices = static_cast<int64_t>(2 * threads);
  double least = INFINITY;
  for (int64_t down = parts_of(rows, tallest); down < parts_of(rows, tallest) + choices; ++down) {
    for (int64_t across = parts_of(columns, widest); across < parts_of(columns, widest) + choices; ++across) {
      const int64_t height = even_length(rows, down, tiling.strip_rows);
      const int64_t width = even_length(columns, across, tiling.tile_columns);
      const double tasks = likely_tiles(sums.batch.size, 1) * likely_tiles(sums.rows.size, height) *
                           likely_tiles(sums.columns.size, width);
      const double cost = std::ceil(tasks / threads) * (static_cast<double>(height * width) +
                                                        kProductsInPacking * static_cast<double>(height + width));
      if (cost >= least) continue;
      least = cost;
      tiling.block_rows = height;
      tiling.block_columns = width;
    }
  }
  tiling.block_rows =
      even_length(context.choose("block_rows", tiling.block_rows, around(tiling.block_rows)), 1, tiling.strip_rows);
  tiling.block_columns = even_length(
      context.choose("block_columns", tiling.block_columns, around(tiling.block_columns)), 1, tiling.tile_columns);
}

CpuTiling choose_tiling(const Contraction& sums, const Factor& left, const RuleContext& context) {
  const int bytes = left.value.type().bytes();
  CpuTiling tiling{.lanes = context.target.vector_bytes / bytes};
  choose_register_tile(tiling, sums, context);
  // Where rows are neighbours in memory, a strip takes whole vectors of them.
  tiling.strip_rows = left.runs_along_depth ? tiling.tile_rows : std::lcm<int64_t>(tiling.tile_rows, tiling.lanes);
  choose_depth(tiling, sums, bytes, context);
  choose_blocks(tiling, sums, bytes, context);
  return tiling;
}

class ProductBuilder {
 public:
  ProductBuilder(const Contraction& sums, const CpuTiling& tiling, const Factor& left, const Factor& right,
                 const Target& target, Analyzer& analyzer)
      : sums_(sums),
        tiling_(tiling),
        analyzer_(analyzer),
        type_(left.value.type()),
        outer_{{sums.depth.axes.begin(), sums.depth.axes.end() - 1}, {}},
        inner_(sums.depth.axes.back()) {
    outer_.size = point_count(outer_.axes);
    const Expr inner_blocks = tiles_of(inner_.extent, tiling.run_length);
    depth_blocks_ = axis("depth_block", tiles_of(outer_.size, tiling.runs) * inner_blocks);
    depth_ = {outer_, inner_, part_of(outer_.size, floor_div(depth_blocks_.var, inner_blocks), tiling.runs),
              part_of(inner_.extent, floor_mod(depth_blocks_.var, inner_blocks), tiling.run_length),
              tiling.runs * tiling.run_length};
    left_.emplace(left, depth_, tiling.strip_rows, 1, true, target);
    right_.emplace(right, depth_, tiling.tile_columns, tiling.block_columns / tiling.tile_columns, false, target);
    has_one_depth_block_ = is_constant(depth_blocks_.extent, 1);
    totals_ = local_array("totals", type_,
                          int64((has_one_depth_block_ ? tiling.strip_rows : tiling.block_rows) * tiling.block_columns));
  }

  Stmt build() {
    const Axis down = axis("row_block", tiles_of(sums_.rows.size, tiling_.block_rows));
    const Axis across = axis("column_block", tiles_of(sums_.columns.size, tiling_.block_columns));
    const Range rows = part_of(sums_.rows.size, down.var, tiling_.block_rows);
    const Range columns = part_of(sums_.columns.size, across.var, tiling_.block_columns);
    const Axis strip = axis("strip", tiles_of(rows.extent, tiling_.strip_rows));
    const Range in_block = part_of(rows.extent, strip.var, tiling_.strip_rows);
    const Range strip_rows{rows.min + in_block.min, in_block.extent};
    const Expr top = has_one_depth_block_ ? int64(0) : in_block.min;

    const Var tile("tile", kInt64);
    const Var panel("panel", kInt64);
    const Stmt hints = prefetch(strip, strip_rows.min, panel);
    const Stmt one_panel =
        For{tile, tiles_of(strip_rows.extent, tiling_.tile_rows), register_tile(tile * tiling_.tile_rows, panel, top)};
    const Stmt tiles = For{panel, tiles_of(columns.extent, tiling_.tile_columns), sequence({hints, one_panel})};
    const Stmt finish = guarded(eq(depth_blocks_.var, depth_blocks_.extent - 1), epilogue(strip_rows, columns, top));
    const Stmt strips = For{strip.var, strip.extent, sequence({left_->fill(strip_rows, analyzer_), tiles, finish})};
    const Stmt block =
        For{depth_blocks_.var, depth_blocks_.extent, sequence({right_->fill(columns, analyzer_), strips})};

    std::vector<Axis> grid = sums_.batch.axes;
    grid.insert(grid.end(), {down, across});
    const Expr products = minimum(sums_.rows.size, tiling_.block_rows) *
                          minimum(sums_.columns.size, tiling_.block_columns) * sums_.depth.size;
    return in_tasks(grid, floor_div(products, tiling_.lanes), {left_->buffer(), right_->buffer(), totals_}, block);
  }

 private:
  Axis axis(std::string name, const Expr& extent) {
    const Axis result{Var(std::move(name), kInt64), analyzer_.simplify(extent)};
    analyzer_.bind_range(result.var, result.extent);
    return result;
  }

  Range part_of(const Expr& whole, const Expr& number, int64_t length) {
    return {analyzer_.simplify(number * length), analyzer_.simplify(minimum(whole - number * length, length))};
  }

  /// One tile's share of what is packed next: the next strip or, if products are small, the next of the batch.
  Stmt prefetch(const Axis& strip, const Expr& first_row, const Var& panel) {
    const int64_t panels = tiling_.block_columns / tiling_.tile_columns;
    const bool is_one_block = has_one_depth_block_ && is_true(le(sums_.rows.size, tiling_.block_rows)) &&
                              is_true(le(sums_.columns.size, tiling_.block_columns));
    if (!is_one_block || sums_.batch.axes.empty())
      return left_->prefetch(first_row + tiling_.strip_rows, panel, panels, analyzer_);
    const int64_t strips = tiling_.block_rows / tiling_.strip_rows;
    const Var& member = sums_.batch.axes.back().var;
    return substitute(sequence({left_->prefetch(first_row, panel, panels, analyzer_),
                                right_->prefetch(int64(0), strip.var * panels + panel, strips * panels, analyzer_)}),
                      {{member, member + 1}});
  }

  Stmt register_tile(const Expr& first_row, const Var& panel, const Expr& top) const {
    const int lanes = tiling_.lanes;
    const auto vector_at = [&](const Expr& start) { return std::vector<Expr>{Ramp{start, int64(1), lanes}}; };
    const Buffer tile = local_array("tile", type_, int64(tiling_.tile_rows * tiling_.tile_columns));
    const Var term("term", kInt64);
    reduce::Writer step;
    std::vector<Expr> rights;
    for (int64_t column = 0; column < tiling_.tile_columns; column += lanes)
      rights.push_back(step.let("right", Load{right_->buffer(), vector_at(right_->place(panel, int64(column), term))}));
    std::vector<Stmt> clear;
    std::vector<Stmt> keep;
    std::vector<Stmt> add;
    for (int64_t row = 0; row < tiling_.tile_rows; ++row) {
      const Expr left = step.let("left", Load{left_->buffer(), {left_->place(int64(0), first_row + row, term)}});
      for (int64_t column = 0; column < tiling_.tile_columns; column += lanes) {
        const Load own{tile, vector_at(int64(row * tiling_.tile_columns + column))};
        const Load total{totals_, vector_at((top + first_row + row) * tiling_.block_columns +
                                            panel * tiling_.tile_columns + column)};
        step.add(Store{tile, own.indices, Expr(own) + left * rights[column / lanes]});
        clear.emplace_back(Store{tile, own.indices, constant(type_.with_lanes(lanes), 0)});
        keep.emplace_back(Store{totals_, total.indices, own});
        add.emplace_back(Store{totals_, total.indices, Expr(total) + Expr(own)});
      }
    }
    return Allocate{tile, sequence({sequence(clear), For{term, depth_.length(), step.finish()},
                                    If{eq(depth_blocks_.var, 0), sequence(keep), sequence(add)}})};
  }

  Stmt epilogue(const Range& rows, const Range& columns, const Expr& top) {
    const Var row("row", kInt64);
    const auto finish = [&](const Expr& column) {
      const Load total{totals_, {(top + row - rows.min) * tiling_.block_columns + column - columns.min}};
      return sums_.epilogue.at(sums_.rows.at(row), {cast(sums_.epilogue.totals[0].type(), total)});
    };
    return loop_over(row, rows, cover_side(sums_.columns, columns, tiling_.lanes, analyzer_, finish));
  }

  const Contraction& sums_;
  const CpuTiling& tiling_;
  Analyzer& analyzer_;
  DataType type_;
  Dimension outer_;  // of the depth
  Axis inner_;
  Axis depth_blocks_;
  bool has_one_depth_block_;
  DepthBlock depth_;
  std::optional<Panels> left_, right_;
  Buffer totals_;
};

Factor factor_of(const Expr& value, const Dimension& side, const Contraction& sums, DataType type, Analyzer& analyzer) {
  std::vector<Axis> axes = side.axes;
  axes.insert(axes.end(), sums.depth.axes.begin(), sums.depth.axes.end());
  const auto merit = [&](const Axis& axis) {
    const int64_t length = std::min<int64_t>(likely_size(axis.extent), 16);
    return bytes_along(axis, {value}, axes, analyzer) * static_cast<double>(length);
  };
  return {cast(type, value), side, merit(sums.depth.axes.back()) >= merit(side.axes.back())};
}

}  // namespace

Verdict product_on_cpu(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  std::variant<Contraction, Declined> found = as_contraction(stages, analyzer);
  if (auto* declined = std::get_if<Declined>(&found)) return std::move(*declined);
  const auto& sums = std::get<Contraction>(found);
  if (std::min(likely_size(sums.rows.size), likely_size(sums.columns.size)) < kFewestRows ||
      likely_size(sums.depth.size) < kFewestTerms || likely_size(sums.batch.size) == 0) {
    return Declined{
        fmt::format("{} x {} x {} is too small to pack", sums.rows.size, sums.columns.size, sums.depth.size)};
  }
  if (sums.epilogue.map.stores.empty()) return Declined{"nothing needs its result"};
  if (sums.total.is_bool() || sums.total.is_vector()) return Declined{fmt::format("it is summed in {}", sums.total)};

  // Narrow integers wrap to the same totals.
  const DataType type = sums.total.bits >= 32 ? sums.total : sums.total.is_float() ? kFloat32 : kInt32;
  const Factor left = factor_of(sums.left, sums.rows, sums, type, analyzer);
  const Factor right = factor_of(sums.right, sums.columns, sums, type, analyzer);
  const CpuTiling tiling = choose_tiling(sums, left, context);
  Stmt body = ProductBuilder(sums, tiling, left, right, context.target, analyzer).build();
  if (const Expr has_terms = gt(sums.depth.size, 0); !analyzer.can_prove(has_terms)) {
    body = If{has_terms, body, run_epilogue(sums.epilogue, constant(sums.total, 0), context, analyzer)};
  }
  return Scheduled{sums.epilogue.stages,
                   body,
                   {{"tile in registers", fmt::format("{} x {}", tiling.tile_rows, tiling.tile_columns)},
                    {"block", fmt::format("{} x {} x {}", tiling.block_rows, tiling.block_columns,
                                          tiling.runs * tiling.run_length)}}};
}

}  // namespace treadle
