// The GPU schedule of a map. Each thread writes whole 16-byte vectors, and neighbouring threads write neighbouring
// ones. Loads that run across the output instead of along it are transposed a tile at a time: see
// gpu_transpose_tiles.cpp.

#include "rules/gpu_map.h"

#include "ir/operators.h"

namespace treadle {
namespace {

/// The bytes of the widest element that is read or written in order, or of the narrowest output.
int streamed_bytes(const FlatMap& map, Analyzer& analyzer, bool of_loads) {
  int widest = 0;
  if (!of_loads) {
    for (const Store& store : map.stores) widest = std::max(widest, store.buffer->type.bytes());
    return widest;
  }
  for (const Expr& load : loads_of(map)) {
    const Pace pace = pace_of(load.as<Load>()->indices[0], map.axes.back(), analyzer);
    if (pace.is_contiguous() && pace.group == 1) widest = std::max(widest, load.type().bytes());
  }
  return widest;
}

Stmt schedule_in_order(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  const Store& output = map.stores[0];
  const int widest = std::max(streamed_bytes(map, analyzer, false), streamed_bytes(map, analyzer, true));
  const bool writes_vectors = pace_of(output.indices[0], map.axes.back(), analyzer).is_contiguous() &&
                              output.buffer->alignment >= context.target.vector_bytes && !output.buffer->offset;
  const int64_t width = context.target.vector_bytes / widest;
  const int64_t lanes = context.choose("lanes", writes_vectors ? width : 1);
  const int64_t rounds = context.choose("rounds", writes_vectors ? 1 : std::min<int64_t>(width, 4));

  const Expr points = analyzer.simplify(point_count(map.axes));
  const int64_t warp = context.target.warp_size;
  const int64_t needed = as_int(tiles_of(tiles_of(points, lanes * rounds), warp) * warp).value_or(kMostThreads);
  const int64_t threads = context.choose(
      "threads", std::min({std::max<int64_t>(needed, 1), kMostThreads, int64_t{context.target.max_threads_per_block}}));

  const Var block("block", kInt64);
  const Var thread("thread", kInt64);
  const Var round("round", kInt64);
  const Var lane("lane", kInt64);
  const Expr position = ((block * rounds + round) * threads + thread) * lanes + lane;
  Stmt body = If{lt(position, points), stores_at(map, point_at(map.axes, position))};
  body = For{lane, int64(lanes), body, LoopKind::vectorized};
  body = For{round, int64(rounds), body, LoopKind::unrolled};
  body = For{thread, int64(threads), body, LoopKind::thread, ThreadAxis::thread_x};
  return For{block, tiles_of(points, rounds * threads * lanes), body, LoopKind::thread, ThreadAxis::block_x};
}

}  // namespace

Stmt schedule_gpu_map(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  if (is_constant(analyzer.simplify(point_count(map.axes)), 0)) return no_op();
  const Stmt tiled = schedule_in_tiles(map, context, analyzer);
  return tiled ? tiled : schedule_in_order(map, context, analyzer);
}

}  // namespace treadle
