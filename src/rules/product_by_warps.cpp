// A contraction on `mma.sync`. A block makes one tile, while `cp.async` fills a ring of stages ahead of it.
//
//   for step in range(stages - 1): load(step); commit()
//   for step in range(steps):
//     wait(stages - 2); cta_sync()
//     load(step + stages - 1); commit()
//     gemm(totals, left[step % stages], right[step % stages])

#include <algorithm>
#include <cmath>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/tile_calls.h"
#include "ir/tile_layouts.h"
#include "rules/tensor_core_product.h"

namespace treadle {
namespace {

constexpr int64_t kDepthBytes = 64;
constexpr int64_t kMostStages = 4;
constexpr int64_t kMostParts = 32;

struct Shape {
  int64_t rows, columns, warp_rows, warp_columns;
};

constexpr Shape kShapes[] = {{128, 128, 2, 2}, {64, 128, 2, 2}, {128, 64, 2, 2}, {64, 64, 2, 2},
                             {32, 128, 1, 4},  {128, 32, 4, 1}, {32, 32, 2, 2},  {16, 64, 1, 4}};

/// In cycles. A step is bound by the products, by the loads, or by their latency.
double cost_of(const WarpTiling& tiling, const TensorCoreProduct& product, const Target& target) {
  const Contraction& sums = product.sums;
  const double blocks = likely_tiles(sums.batch.size, 1) * likely_tiles(sums.rows.size, tiling.rows) *
                        likely_tiles(sums.columns.size, tiling.columns) * static_cast<double>(tiling.parts);
  const auto work =
      static_cast<double>(std::max(tiling.rows * tiling.columns / 32, (tiling.rows + tiling.columns) * 2));
  return likely_tiles(sums.depth.size, tiling.depth * tiling.parts) *
             std::max(std::ceil(blocks / target.processors) * work, 250.0) +
         cost_of_parts(product, tiling.parts);
}

}  // namespace

WarpTiling WarpTiling::choose(const TensorCoreProduct& product, const RuleContext& context) {
  std::vector<WarpTiling> all;
  for (const auto& [rows, columns, warp_rows, warp_columns] : kShapes) {
    const int64_t fitting = context.target.max_shared_bytes / ((rows + columns) * kDepthBytes);
    const int64_t stages = std::max<int64_t>(std::min(context.choose("stages", kMostStages, {3, 6}), fitting), 2);
    for (int64_t parts = 1; parts <= kMostParts; parts *= 2) {
      all.push_back(
          {{rows, columns, kDepthBytes / product.left.type().bytes(), stages, parts}, warp_rows, warp_columns});
    }
  }
  std::vector<double> costs;
  for (const WarpTiling& each : all) {
    const bool overflows = (each.rows + each.columns) * kDepthBytes * each.stages > context.target.max_shared_bytes;
    costs.push_back(overflows ? INFINITY : cost_of(each, product, context.target));
  }
  return all[context.choose_cheapest(costs, [&](size_t each) -> RuleContext::Settings {
    return {{"tile_rows", all[each].rows}, {"tile_columns", all[each].columns}, {"parts", all[each].parts}};
  })];
}

Stmt WarpTiling::kernel(const TensorCoreProduct& product) const {
  constexpr ThreadGroup kBlock = ThreadGroup::block;
  const Contraction& sums = product.sums;
  const Var block("block", kInt64);
  const TileOrder order{tiles_of(sums.rows.size, rows), tiles_of(sums.columns.size, columns)};
  const TileOrder::Place place = order.at(block, sums.batch);
  const Var row("tile_row", kInt64);
  const Var column("tile_column", kInt64);
  const Buffer left = product.left.ring(stages, rows, depth);
  const Buffer right = product.right.ring(stages, columns, depth);
  const Buffer totals = tile_buffer("totals", product.accumulator, {rows, columns},
                                    accumulator_layout(rows, columns, warp_rows, warp_columns, kBlock));
  const Expr steps = product.step_count(depth);

  const auto load = [&](const Expr& step) {
    const Expr k = product.depth_at(place.batch, step, depth);
    const Expr stage = floor_mod(step, stages);
    return sequence(
        {If{lt(step, steps), sequence({product.left.gather(left, stage, place.batch, row * rows, k, kBlock),
                                       product.right.gather(right, stage, place.batch, column * columns, k, kBlock)})},
         perform(Intrinsic::cp_async_commit)});
  };
  const Var i("i", kInt64);
  const Var j("j", kInt64);
  const Var m("i", kInt64);
  const Var n("j", kInt64);
  const Var first("step", kInt64);
  const Var step("step", kInt64);
  const auto tile_of = [&](const Buffer& ring) {
    return matrix_at(ring, {floor_mod(step, stages), int64(0), int64(0)}, *as_int(ring->shape[1]),
                     *as_int(ring->shape[2]));
  };
  const TileProduct multiply{matrix_at(totals, {int64(0), int64(0)}, rows, columns),
                             tile_of(left),
                             tile_of(right),
                             !product.left.runs_along_depth(),
                             product.right.runs_along_depth(),
                             boolean(true)};
  Stmt body =
      sequence({For{first, int64(stages - 1), load(first)},
                spread_over({{i, rows}, {j, columns}}, kBlock, Store{totals, {i, j}, constant(totals->type, 0)}),
                For{step, steps,
                    sequence({perform(Intrinsic::cp_async_wait, {constant(kInt32, stages - 2)}),
                              perform(Intrinsic::cta_sync), load(step + (stages - 1)), multiply.statement(kBlock)})},
                spread_over({{m, rows}, {n, columns}}, kBlock,
                            product.finish(Load{totals, {m, n}}, place.batch, row * rows + m, column * columns + n))});
  for (const Buffer& buffer : {totals, right, left}) body = Allocate{buffer, body};
  return Launch{
      {{ThreadAxis::block_x, block, order.count(sums.batch)},
       {ThreadAxis::thread_x, Var("thread", kInt64), int64(warp_rows * warp_columns * threads_in(ThreadGroup::warp))}},
      Let{row, place.row, Let{column, place.column, body}}};
}

}  // namespace treadle
