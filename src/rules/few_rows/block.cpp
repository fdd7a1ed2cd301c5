#include "rules/few_rows/block.h"

#include <numeric>

#include "ir/intrinsic.h"
#include "ir/substitute.h"
#include "ir/tile_calls.h"
#include "rules/few_rows/fetch.h"

namespace treadle {
namespace {

Expr sum_of(int64_t count, FunctionRef<Expr(const Expr&)> term) {
  Expr sum = term(int64(0));
  for (int64_t i = 1; i < count; ++i) sum = sum + term(int64(i));
  return sum;
}

}  // namespace

Buffer scratch(std::string name, DataType type, std::initializer_list<int64_t> extents, Scope scope) {
  std::vector<Expr> shape;
  for (const int64_t extent : extents) shape.push_back(int64(extent));
  return Buffer({.name = std::move(name), .type = type, .shape = std::move(shape), .scope = scope});
}

FewRowsBlock::FewRowsBlock(const FewRows& product, const FewRowsTiling& tiling, Analyzer& analyzer)
    : product(product),
      tiling(tiling),
      analyzer(analyzer),
      row_block(axis("row_block", tiles_of(product.row.extent, tiling.rows))),
      column_block(axis("column_block", tiles_of(product.column.extent, tiling.columns()))),
      rank(axis("rank", int64(tiling.is_cluster ? tiling.parts : 1))),
      warp(axis("warp", int64(tiling.teams * tiling.team_warps))),
      quad(axis("quad", int64(FewRows::kQuads))),
      lane(axis("lane", int64(FewRows::kLanes))) {}

Axis FewRowsBlock::axis(std::string name, const Expr& extent) const {
  Axis result{Var(std::move(name), kInt64), analyzer.simplify(extent)};
  analyzer.bind_range(result.var, result.extent);
  return result;
}

Expr FewRowsBlock::row_at(const Expr& own) const {
  return minimum(row_block.var * tiling.rows + own, product.row.extent - 1);
}

/// Among the block's columns. The quads take runs of them in turn.
Expr FewRowsBlock::place_of(int64_t column) const {
  const int64_t run = tiling.column_run;
  return floor_mod(warp.var, tiling.team_warps) * (tiling.thread_columns() * FewRows::kQuads) +
         (quad.var + column / run * FewRows::kQuads) * run + column % run;
}

std::vector<Expr> FewRowsBlock::own_columns() const {
  // Columns that are all inside or all outside move back together, and so are still loaded together.
  const int64_t unit = std::gcd(tiling.column_run, analyzer.known_factor(product.column.extent));
  const Expr last = floor_div(product.column.extent, unit) - 1;
  std::vector<Expr> columns;
  for (int64_t i = 0; i < tiling.thread_columns(); ++i) {
    const Expr first = floor_div(column_block.var * tiling.columns() + place_of(i - i % unit), unit);
    columns.push_back(analyzer.simplify(minimum(first, last)) * unit + i % unit);
  }
  return columns;
}

Buffer FewRowsBlock::make_sums(std::string name) const {
  return scratch(std::move(name), kFloat32, {tiling.row_tiles(), tiling.column_tiles, 4});
}

void FewRowsBlock::for_each_sum(FunctionRef<void(int64_t, int64_t, int64_t, const std::vector<Expr>&)> action) const {
  for (int64_t tile = 0; tile < tiling.row_tiles(); ++tile) {
    for (int64_t row = 0; row < 2; ++row) {
      for (int64_t column = 0; column < tiling.thread_columns(); ++column) {
        action(tile, row, column, {int64(tile), int64(column / 2), int64(column % 2 * 2 + row)});
      }
    }
  }
}

/// Runs `body` for each position below `count`, in one of the block's threads.
Stmt FewRowsBlock::shared_out(int64_t count, FunctionRef<Stmt(const Expr&)> body) const {
  const Axis round = axis("round", tiles_of(int64(count), tiling.threads()));
  const Expr position = round.var * tiling.threads() + thread();
  return For{round.var, round.extent, If{lt(position, count), body(position)}};
}

Stmt FewRowsBlock::finish(const Expr& position, const Expr& total) const {
  const Expr own_row = floor_div(position, tiling.columns());
  const Expr row = row_block.var * tiling.rows + own_row;
  const Expr column = column_block.var * tiling.columns() + floor_mod(position, tiling.columns());
  const Stmt stores = substitute(product.epilogue, {{product.row.var, row}, {product.column.var, column}});
  return If{both(lt(own_row, tiling.rows), both(lt(row, product.row.extent), lt(column, product.column.extent))),
            Let{product.total, cast(product.total.type(), total), stores}};
}

/// Each block finishes a share of the tile. The others write to it, so none has to wait for the rest to end.
Stmt FewRowsBlock::add_up_in_cluster(FunctionRef<Expr(const Expr&)> own_total) const {
  const int64_t count = tiling.rows * tiling.columns();
  const int64_t share = (count + tiling.parts - 1) / tiling.parts;
  const Buffer sums = scratch("block_sums", kFloat32, {tiling.parts, share}, Scope::shared);
  const Stmt send = shared_out(count, [&](const Expr& position) -> Stmt {
    BufferInfo info = *sums;
    info.peer = cast(kInt32, floor_div(position, share));
    const Buffer theirs(std::move(info));
    return View{theirs, Store{theirs, {rank.var, floor_mod(position, share)}, own_total(position)}};
  });
  const Stmt receive = shared_out(share, [&](const Expr& position) {
    return finish(rank.var * share + position,
                  sum_of(tiling.parts, [&](const Expr& part) { return Load{sums, {part, position}}; }));
  });
  return Allocate{sums, sequence({perform(Intrinsic::cluster_wait), send, perform(Intrinsic::cluster_arrive),
                                  perform(Intrinsic::cluster_wait), receive})};
}

Stmt FewRowsBlock::add_up(const Buffer& sums) const {
  const Buffer parts = scratch("team_sums", kFloat32, {tiling.teams, tiling.rows, tiling.sums_pitch()}, Scope::shared);
  std::vector<Stmt> body;
  std::vector<Stmt> stores;
  std::vector<Expr> run;
  for_each_sum([&](int64_t tile, int64_t which, int64_t column, const std::vector<Expr>& indices) {
    const Expr row = lane.var * 2 + (tile * FewRows::kTileRows + which);
    run.emplace_back(Load{sums, indices});
    if (std::ssize(run) < tiling.column_run) return;
    const Expr places = adjacent(place_of(column + 1 - tiling.column_run), tiling.column_run);
    stores.emplace_back(Store{parts, {team(), row, places}, concatenate(std::exchange(run, {}))});
    if (column + 1 < tiling.thread_columns()) return;
    body.emplace_back(If{lt(row, tiling.rows), sequence(std::exchange(stores, {}))});
  });
  body.push_back(perform(Intrinsic::cta_sync));

  const auto total = [&](const Expr& position) {
    return sum_of(tiling.teams, [&](const Expr& each) {
      return Load{parts, {each, floor_div(position, tiling.columns()), floor_mod(position, tiling.columns())}};
    });
  };
  const auto finish_own = [&](const Expr& position) { return finish(position, total(position)); };
  body.push_back(tiling.is_cluster ? add_up_in_cluster(total) : shared_out(tiling.rows * tiling.columns(), finish_own));
  return Allocate{parts, sequence(body)};
}

Stmt FewRowsBlock::launch(const Buffer& sums, const Stmt& work) const {
  // A block may write to another only once that has started.
  const Stmt start = tiling.is_cluster ? perform(Intrinsic::cluster_arrive) : Stmt();
  const std::vector<Axis> grid{product.batch, column_block, row_block};
  const Var block("block", kInt64);
  VarMap<Expr> place = point_at(grid, block);
  Launch kernel{{{ThreadAxis::block_x, block, analyzer.simplify(point_count(grid))},
                 {ThreadAxis::thread_x, lane.var, lane.extent},
                 {ThreadAxis::thread_y, quad.var, quad.extent},
                 {ThreadAxis::thread_z, warp.var, warp.extent}}};
  if (tiling.is_cluster) {
    kernel.indices.insert(kernel.indices.begin() + 1, {ThreadAxis::block_y, rank.var, rank.extent});
    kernel.cluster = {1, static_cast<int>(tiling.parts), 1};
  }
  kernel.body = substitute(Stmt(Allocate{sums, sequence({start, work, add_up(sums)})}), place);
  return kernel;
}

}  // namespace treadle
