// A contraction on `wgmma`, built as docs/hopper.md describes. A loading warpgroup fills a ring of stages, by TMA or by
// gathering. Two more multiply, and send their results out through shared memory.

#include <algorithm>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/tile_calls.h"
#include "ir/tile_layouts.h"
#include "rules/tensor_core_product.h"

namespace treadle {
namespace {

using enum Intrinsic;
using Shared = WarpgroupTiling::Shared;

constexpr ThreadGroup kWarpgroup = ThreadGroup::warpgroup;
constexpr int64_t kThreads = threads_in(kWarpgroup);
constexpr int64_t kWarps = 4;
constexpr int64_t kPanelRows = WarpgroupTiling::kPanelRows;
/// Of a thread in each of the three warpgroups, together.
constexpr int kRegisters = 504;
constexpr int kCopierRegisters = 40;
constexpr int kGathererRegisters = 104;

Expr int32(int64_t value) { return constant(kInt32, value); }

Buffer barriers(std::string name, int64_t count) {
  return Buffer({.name = std::move(name), .type = kUInt64, .shape = {int64(count)}, .scope = Scope::shared_dynamic});
}

Stmt wait_for(const Buffer& barrier, const Expr& index, const Expr& phase) {
  return perform(mbarrier_wait, {AddressOf{barrier, {index}}, cast(kInt32, floor_mod(phase, 2))});
}

class KernelBuilder {
 public:
  KernelBuilder(const WarpgroupTiling& tiling, const TensorCoreProduct& product, const Target& target,
                Analyzer& analyzer)
      : tiling_(tiling),
        product_(product),
        sums_(product.sums),
        analyzer_(analyzer),
        blocks_(tiling.shared == Shared::none ? 1 : 2),
        own_rows_(tiling.takes_turns ? tiling.rows : tiling.rows / 2),
        gathers_(!product.left.dense() || !product.right.dense()),
        order_{tiles_of(sums_.rows.size, tiling.rows * (tiling.shared == Shared::right ? 2 : 1)),
               tiles_of(sums_.columns.size, tiling.columns * (tiling.shared == Shared::left ? 2 : 1))},
        clusters_(minimum(order_.count(sums_.batch), std::max<int64_t>(target.processors / blocks_, 1))),
        steps_(product.step_count(tiling.depth)),
        left_(product.left.ring(tiling.stages, tiling.rows, tiling.depth)),
        right_(product.right.ring(tiling.stages, tiling.columns, tiling.depth)),
        full_(barriers("full", tiling.stages)),
        empty_(barriers("empty", tiling.stages)),
        result_(product.dense_result(analyzer)) {
    const DataType type = result_ ? result_->view->type : product.accumulator;
    const std::vector shape{int64_t{2}, int64_t{2}, kPanelRows, tiling.panel_columns(type)};
    panels_ = tile_buffer(sums_.epilogue.map.stores[0].buffer->name + "_panels", type, shape, mma_layout(shape, type));
  }

  Stmt build() {
    const Stmt meet = blocks_ == 1 ? perform(cta_sync) : sequence({perform(cluster_arrive), perform(cluster_wait)});
    const int loader_registers = gathers_ ? kGathererRegisters : kCopierRegisters;
    const Stmt loader =
        sequence({perform(set_register_limit, {boolean(false), int32(loader_registers)}), load_tiles()});
    const Stmt multiplier = sequence(
        {perform(set_register_limit, {boolean(true), int32((kRegisters - loader_registers) / 2)}), multiply_tiles()});
    // A block must not end while the other may still signal it.
    Stmt body = sequence({start_barriers(), meet, If{eq(role(), 2), loader, multiplier}, blocks_ == 1 ? Stmt() : meet});
    for (const Buffer& buffer : {may_start_, empty_, full_, panels_, right_, left_}) body = Allocate{buffer, body};
    const Stmt kernel = Launch{
        {{ThreadAxis::block_x, block_, clusters_ * blocks_}, {ThreadAxis::thread_x, thread_, int64(3 * kThreads)}},
        body,
        blocks_ == 1 ? std::vector<int>() : std::vector{2, 1, 1}};
    return result_ ? View{result_->view, kernel} : kernel;
  }

 private:
  struct Tile {
    VarMap<Expr> batch;
    Expr row, column;
  };

  Expr role() const { return floor_div(thread_, kThreads); }
  Expr lane() const { return floor_mod(thread_, threads_in(ThreadGroup::warp)); }
  Expr cluster() const { return floor_div(block_, blocks_); }
  Expr rank() const { return floor_mod(block_, blocks_); }
  Expr turn_count() const { return tiles_of(order_.count(sums_.batch) - cluster(), clusters_); }
  Expr stage_of(const Expr& step) const { return floor_mod(step, tiling_.stages); }
  bool copies_asynchronously() const {
    return (!product_.left.dense() && product_.left.is_copy()) || (!product_.right.dense() && product_.right.is_copy());
  }

  Stmt with_tile(const Expr& turn, FunctionRef<Stmt(const Tile&)> make) const {
    const TileOrder::Place place = order_.at(turn * clusters_ + cluster(), sums_.batch);
    const Var row("tile_row", kInt64);
    const Var column("tile_column", kInt64);
    const auto own = [&](const Expr& pair, Shared shared) {
      return tiling_.shared == shared ? pair * 2 + rank() : pair;
    };
    return Let{row, own(place.row, Shared::right),
               Let{column, own(place.column, Shared::left),
                   make({place.batch, row * tiling_.rows, column * tiling_.columns})}};
  }

  Stmt start_barriers() const {
    const auto start = [&](const Buffer& barrier, int64_t count) {
      return If{lt(thread_, barrier->shape[0]), perform(mbarrier_init, {AddressOf{barrier, {thread_}}, int32(count)})};
    };
    return sequence({start(full_, gathers_ ? kWarps + (copies_asynchronously() ? kThreads : 0) : 1),
                     start(empty_, kWarps * blocks_ * (tiling_.takes_turns ? 1 : 2)),
                     tiling_.takes_turns ? start(may_start_, kWarps) : Stmt(), perform(mbarrier_init_fence)});
  }

  // The loader

  Stmt load_tiles() const {
    const Var turn("turn", kInt64);
    const Var k("k", kInt64);
    const Stmt loops = For{turn, turn_count(), with_tile(turn, [&](const Tile& tile) {
                             const Stmt stage =
                                 load_stage(tile, turn * steps_ + k, product_.depth_at(tile.batch, k, tiling_.depth));
                             return For{.var = k, .extent = steps_, .body = stage, .unroll_steps = 1};
                           })};
    return gathers_ ? loops : If{eq(thread_, 2 * kThreads), loops};
  }

  Stmt load_stage(const Tile& tile, const Expr& step, const Expr& k) const {
    const Expr stage = stage_of(step);
    const Expr landed = AddressOf{full_, {stage}};
    int64_t bytes = 0;
    std::vector<Stmt> copies;
    std::vector<Stmt> gathers;
    const auto add = [&](const MatrixOperand& operand, const Buffer& ring, const Expr& first, Shared side) {
      const std::optional<DenseMatrices>& dense = operand.dense();
      if (!dense) return gathers.push_back(operand.gather(ring, stage, tile.batch, first, k, kWarpgroup));
      const bool is_shared = tiling_.shared == side;  // then each block loads half of its rows, for both
      const int64_t rows = *as_int(ring->shape[1]) / (is_shared ? 2 : 1);
      const int64_t columns = *as_int(ring->shape[2]);
      const Expr top = is_shared ? rank() * rows : int64(0);
      const std::vector<Expr> corner = operand.runs_along_depth() ? dense->indices(tile.batch, first + top, k)
                                                                  : dense->indices(tile.batch, k + top, first);
      copies.push_back(copy_in_bulk(ThreadGroup::thread, matrix_at(ring, {stage, top, int64(0)}, rows, columns),
                                    matrix_at(dense->view, corner, rows, columns), landed, is_shared ? 0b11 : 0));
      bytes += *as_int(ring->shape[1]) * columns * ring->type.bytes();
    };
    add(product_.left, left_, tile.row, Shared::left);
    add(product_.right, right_, tile.column, Shared::right);

    const Stmt wait = wait_for(empty_, stage, floor_div(step, tiling_.stages) + 1);
    if (!gathers_)
      return sequence({wait, perform(mbarrier_arrive_expecting, {landed, int32(bytes)}), sequence(copies)});
    return sequence({wait,
                     copies.empty()
                         ? Stmt()
                         : If{eq(thread_, 2 * kThreads),
                              sequence({perform(mbarrier_expect, {landed, int32(bytes)}), sequence(copies)})},
                     sequence(gathers), copies_asynchronously() ? perform(cp_async_arrive, {landed}) : Stmt(),
                     perform(warp_sync), If{eq(lane(), 0), perform(mbarrier_arrive, {landed})}});
  }

  // The multipliers

  Stmt release(const Expr& step) const {
    if (blocks_ == 1) return If{eq(lane(), 0), perform(mbarrier_arrive, {AddressOf{empty_, {stage_of(step)}}})};
    BufferInfo info = *empty_;
    info.peer = cast(kInt32, lane());
    const Buffer theirs(std::move(info));
    return If{lt(lane(), blocks_), View{theirs, perform(mbarrier_arrive, {AddressOf{theirs, {stage_of(step)}}})}};
  }

  Buffer accumulator(std::string name) const {
    return tile_buffer(std::move(name), product_.accumulator, {own_rows_, tiling_.columns},
                       accumulator_layout(own_rows_, tiling_.columns, kWarps, 1, kWarpgroup));
  }

  Expr top() const { return tiling_.takes_turns ? int64(0) : role() * own_rows_; }

  TileProduct product_at(const Buffer& totals, const Expr& step) const {
    const auto part = [&](const MatrixOperand& operand, const Buffer& ring, const Expr& first, int64_t side) {
      return operand.runs_along_depth() ? matrix_at(ring, {stage_of(step), first, int64(0)}, side, tiling_.depth)
                                        : matrix_at(ring, {stage_of(step), int64(0), first}, tiling_.depth, side);
    };
    return {matrix_at(totals, {int64(0), int64(0)}, own_rows_, tiling_.columns),
            part(product_.left, left_, top(), own_rows_), part(product_.right, right_, int64(0), tiling_.columns),
            !product_.left.runs_along_depth(), product_.right.runs_along_depth()};
  }

  Stmt sum_tile(const Buffer& totals, const Expr& turn) const {
    const Var k("k", kInt64);
    const Expr step = turn * steps_ + k;
    const Stmt wait = wait_for(full_, stage_of(step), floor_div(step, tiling_.stages));
    const Stmt hand_over =
        tiling_.takes_turns ? If{eq(lane(), 0), perform(mbarrier_arrive, {AddressOf{may_start_, {int64(1) - role()}}})}
                            : Stmt();
    if (left_->type.is_float() && left_->type.bits == 8) {
      // Tensor cores keep few bits of a sum of float8 products, so each step's is added outside them.
      const Buffer part = accumulator("part");
      TileProduct multiply = product_at(part, step);
      multiply.accumulates = boolean(false);
      const auto update = [&](bool adds) {
        const std::vector<Expr> at{Var("i", kInt64), Var("j", kInt64)};
        return spread_over(
            {{Var::from(at[0]), own_rows_}, {Var::from(at[1]), tiling_.columns}}, kWarpgroup,
            Store{totals, at, adds ? Expr(Load{totals, at}) + Expr(Load{part, at}) : constant(totals->type, 0)});
      };
      const Stmt loop = For{k, steps_, sequence({wait, multiply.statement(kWarpgroup), release(step), update(true)})};
      return sequence({update(false), Allocate{part, loop}, hand_over});
    }
    TileProduct multiply = product_at(totals, step);
    multiply.accumulates = gt(k, 0);
    multiply.waits = false;
    return sequence({For{k, steps_,
                         sequence({wait, multiply.statement(kWarpgroup), perform(tile_gemm_wait, {int32(1)}),
                                   If{gt(k, 0), release(step - 1)}})},
                     hand_over, perform(tile_gemm_wait, {int32(0)}), release((turn + 1) * steps_ - 1)});
  }

  Stmt multiply_tiles() const {
    const Buffer totals = accumulator("totals");
    const Var round("turn", kInt64);
    const Expr turn = tiling_.takes_turns ? round * 2 + role() : Expr(round);
    const Stmt store = with_tile(turn, [&](const Tile& tile) { return store_tile(totals, tile); });
    const Stmt begin = tiling_.takes_turns ? wait_for(may_start_, role(), round + 1 - role()) : Stmt();
    const Expr rounds = tiling_.takes_turns ? tiles_of(turn_count() - role(), 2) : turn_count();
    return Allocate{totals, sequence({For{round, rounds, sequence({begin, sum_tile(totals, turn), store})},
                                      result_ ? perform(bulk_wait, {int32(0), boolean(true)}) : Stmt()})};
  }

  /// Each warpgroup has two panels, and fills one while the other is stored.
  struct Panel {
    Expr row, column;      ///< of the result
    int64_t down, across;  ///< in the warpgroup's totals
    int64_t number;
  };

  Stmt store_tile(const Buffer& totals, const Tile& tile) const {
    std::vector<Stmt> panels;
    for (int64_t down = 0; down < own_rows_; down += kPanelRows) {
      for (int64_t across = 0; across < tiling_.columns; across += panel_width()) {
        const Panel panel{tile.row + top() + down, tile.column + across, down, across, std::ssize(panels)};
        panels.push_back(result_ ? store_by_tma(*result_, totals, tile, panel) : store_by_threads(totals, tile, panel));
      }
    }
    return sequence(panels);
  }

  int64_t panel_width() const { return *as_int(panels_->shape.back()); }
  Stmt meet_warpgroup() const { return perform(named_sync, {cast(kInt32, role() + 1), int32(kThreads)}); }

  Stmt fill_panel(const Buffer& totals, const Panel& panel,
                  FunctionRef<Expr(const Expr&, const Var&, const Var&)> value) const {
    const Var i("i", kInt64);
    const Var j("j", kInt64);
    return spread_over({{i, kPanelRows}, {j, panel_width()}}, kWarpgroup,
                       Store{panels_,
                             {role(), int64(panel.number % 2), i, j},
                             value(Load{totals, {i + panel.down, j + panel.across}}, i, j)});
  }

  Stmt store_by_tma(const DenseMatrices& result, const Buffer& totals, const Tile& tile, const Panel& panel) const {
    // TMA drops what is beyond the edges, but the epilogue's loads must stay within them.
    const auto clamped = [&](const Expr& index, const Expr& size, int64_t side) {
      return analyzer_.known_factor(size) % (side * blocks_) == 0 ? index : minimum(index, size - 1);
    };
    const Stmt fill = fill_panel(totals, panel, [&](const Expr& total, const Var& i, const Var& j) {
      const VarMap<Expr> point = product_.point(tile.batch, clamped(panel.row + i, sums_.rows.size, tiling_.rows),
                                                clamped(panel.column + j, sums_.columns.size, tiling_.columns));
      return sums_.epilogue.at(point, {cast(sums_.epilogue.totals[0].type(), total)}).as<Store>()->value;
    });
    const Expr to =
        matrix_at(result.view, result.indices(tile.batch, panel.row, panel.column), kPanelRows, panel_width());
    const Expr from =
        matrix_at(panels_, {role(), int64(panel.number % 2), int64(0), int64(0)}, kPanelRows, panel_width());
    return sequence({perform(bulk_wait, {int32(panel.number == 0 ? 0 : 1), boolean(true)}), meet_warpgroup(), fill,
                     perform(proxy_fence, {StringImm{"shared"}}), meet_warpgroup(), copy_in_bulk(kWarpgroup, to, from),
                     perform(bulk_commit)});
  }

  /// Neighbouring threads take neighbouring elements, since rows that are not aligned have no wide stores.
  Stmt store_by_threads(const Buffer& totals, const Tile& tile, const Panel& panel) const {
    const Var round("round", kInt64);
    const Expr position = round * kThreads + floor_mod(thread_, kThreads);
    const Expr i = floor_div(position, panel_width());
    const Expr j = floor_mod(position, panel_width());
    const Stmt finish = product_.finish(Load{panels_, {role(), int64(panel.number % 2), i, j}}, tile.batch,
                                        panel.row + i, panel.column + j);
    return sequence({panel.number == 0 ? meet_warpgroup() : Stmt(),
                     fill_panel(totals, panel, [](const Expr& total, const Var&, const Var&) { return total; }),
                     meet_warpgroup(),
                     For{round, int64(kPanelRows * panel_width() / kThreads), finish, LoopKind::unrolled}});
  }

  const WarpgroupTiling& tiling_;
  const TensorCoreProduct& product_;
  const Contraction& sums_;
  Analyzer& analyzer_;
  int64_t blocks_;    // in a cluster
  int64_t own_rows_;  // of a multiplying warpgroup
  bool gathers_;
  TileOrder order_;  // of the clusters' tiles
  Expr clusters_;
  Expr steps_;
  Var block_{"block", kInt64};
  Var thread_{"thread", kInt64};
  Buffer left_, right_;
  Buffer full_, empty_;
  Buffer may_start_ = barriers("may_start", 2);
  std::optional<DenseMatrices> result_;
  Buffer panels_;
};

}  // namespace

Stmt WarpgroupTiling::kernel(const TensorCoreProduct& product, const Target& target, Analyzer& analyzer) const {
  return KernelBuilder(*this, product, target, analyzer).build();
}

}  // namespace treadle
