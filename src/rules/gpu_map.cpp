// The GPU schedule of a map. Each thread writes whole 16-byte vectors, and neighbouring threads write neighbouring
// ones. Loads that run across the output instead of along it are transposed a tile at a time: see
// gpu_transpose_tiles.cpp.

#include "rules/gpu_map.h"

#include <bit>

#include "ir/code_size.h"
#include "ir/operators.h"

namespace treadle {
namespace {

/// Enough to hide latency, and few enough that a multiprocessor holds several blocks.
constexpr int64_t kMostThreads = 256;
/// For a target that does not know its own. Any size gives right results.
constexpr int64_t kUsualWarp = 32;
/// How many scalars a thread handles if it cannot use vectors.
constexpr int64_t kMostRounds = 4;

/// Of the elements that are read or written in order.
int widest_element(const FlatMap& map, Analyzer& analyzer) {
  int widest = 0;
  for (const Store& store : map.stores) widest = std::max(widest, store.buffer->type.bytes());
  for (const Expr& load : loads_of(map)) {
    const Pace pace = pace_of(load.as<Load>()->indices[0], map.axes.back(), analyzer);
    if (pace.is_contiguous() && pace.group == 1) widest = std::max(widest, load.type().bytes());
  }
  return widest;
}

/// A vector that is gathered from many small loads takes long to issue, so a thread keeps two of them under way.
int64_t vector_rounds(const FlatMap& map, int64_t lanes, Analyzer& analyzer) {
  constexpr int64_t kManyLoads = 16;
  const auto is_gathered = [&](const Expr& load) {
    const Pace pace = pace_of(load.as<Load>()->indices[0], map.axes.back(), analyzer);
    return !pace.is_still() && !pace.is_contiguous();
  };
  return lanes >= kManyLoads && 2 * lanes <= most_unrolled_points(map) &&
                 std::ranges::any_of(loads_of(map), is_gathered)
             ? 2
             : 1;
}

Stmt schedule_in_order(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  const Store& output = map.stores[0];
  const bool writes_vectors = pace_of(output.indices[0], map.axes.back(), analyzer).is_contiguous() &&
                              output.buffer->alignment >= context.target.vector_bytes;
  const int64_t widest =
      std::min<int64_t>(context.target.vector_bytes / widest_element(map, analyzer), most_unrolled_points(map));
  const int64_t width = useful_lanes(map, map.axes.back(), widest, analyzer);
  const int64_t lanes = context.choose("lanes", writes_vectors ? width : 1,
                                       powers_of_two(1, std::min(2 * width, most_unrolled_points(map))));
  const int64_t rounds =
      context.choose("rounds", writes_vectors ? vector_rounds(map, lanes, analyzer) : std::min(width, kMostRounds),
                     powers_of_two(1, std::min(2 * kMostRounds, most_unrolled_points(map) / lanes)));
  const Expr points = analyzer.simplify(point_count(map.axes));
  const int64_t threads = choose_threads(tiles_of(points, lanes * rounds), context);

  const Axis block{Var("block", kInt64), tiles_of(points, rounds * threads * lanes)};
  const Axis thread{Var("thread", kInt64), int64(threads)};
  const Var round("round", kInt64);
  const Var lane("lane", kInt64);
  const Expr position = ((block.var * rounds + round) * threads + thread.var) * lanes + lane;
  const Stmt point = If{lt(position, points), stores_at(map, point_at(map.axes, position))};
  return on_gpu(block, thread,
                For{round, int64(rounds), For{lane, int64(lanes), point, LoopKind::vectorized}, LoopKind::unrolled});
}

}  // namespace

int64_t choose_threads(const Expr& wanted, const RuleContext& context) {
  const Target& target = context.target;
  const int64_t warp = target.warp_size > 1 ? target.warp_size : kUsualWarp;
  const int64_t whole_warps = as_int(tiles_of(wanted, warp) * warp).value_or(kMostThreads);
  const int64_t most = std::min<int64_t>(target.max_threads_per_block, target.max_block[0]);
  return context.choose("threads", std::min({whole_warps, kMostThreads, most}),
                        powers_of_two(2 * kUsualWarp, std::min(most, as_int(wanted).value_or(most))));
}

int64_t most_unrolled_points(const Map& map) {
  const auto points = static_cast<uint64_t>(kLargeCodeSize / code_size(stores_at(map, {})));
  return std::max<int64_t>(static_cast<int64_t>(std::bit_floor(points)), 1);
}

Stmt on_gpu(const Axis& block, const Axis& thread, const Stmt& body) {
  return For{block.var, block.extent, For{thread.var, thread.extent, body, LoopKind::thread, ThreadAxis::thread_x},
             LoopKind::thread, ThreadAxis::block_x};
}

Stmt schedule_gpu_map(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  if (is_constant(analyzer.simplify(point_count(map.axes)), 0)) return no_op();
  const Stmt tiled = schedule_in_tiles(map, context, analyzer);
  return tiled ? tiled : schedule_in_order(map, context, analyzer);
}

}  // namespace treadle
