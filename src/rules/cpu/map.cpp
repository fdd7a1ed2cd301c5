// The schedule of a map on a CPU. The map is cut into tiles, each a thread's worth of work, that run in parallel.
//
//   for tile in T.parallel(tiles):
//     for each point of the tile's outer axes:
//       stage the parts of the values whose loads run across the rows    (stages.h)
//       for each row: write it in vectors                                (rows.h)

#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/cpu/rows.h"
#include "rules/cpu/stages.h"
#include "rules/cpu/vectors.h"
#include "rules/cpu/work.h"

namespace treadle {
namespace {

struct Parameters {
  explicit Parameters(const RuleContext& context)
      : task_bytes(context.choose("task_bytes", 512 << 10, {64 << 10, 4 << 20})),
        streaming_bytes(context.choose("streaming_bytes", context.target.last_cache_bytes / 4, {1, INT32_MAX})),
        run_bytes(context.choose("run_bytes", 1024, {256, 512, 2048, 4096})),
        stage_bytes(context.choose("stage_bytes", 256 << 10, {16 << 10, 64 << 10, 512 << 10})) {}

  int64_t task_bytes;       ///< the least traffic that is worth a thread
  int64_t streaming_bytes;  ///< the least output that bypasses the cache
  int64_t run_bytes;        ///< how much of an output row a transposed tile covers
  int64_t stage_bytes;      ///< the size of a transposed tile
};

/// A math function takes about as long as moving this much.
constexpr int64_t kBytesACall = 24;
/// How many of the machine's vectors one of ours may need.
constexpr int kMostRegistersAValue = 4;
/// Strided loads stay cheap up to here.
constexpr int64_t kLongestPlainBundle = 4;

class CpuMapRule {
 public:
  CpuMapRule(const FlatMap& map, const RuleContext& context, Analyzer& analyzer)
      : map_(map),
        target_(context.target),
        parameters_(context),
        analyzer_(analyzer),
        loads_(loads_of(map)),
        outer_(map.axes) {}

  Stmt build() {
    Row row = take_row();
    const std::optional<Axis> across = take_axis_across(row.axis);
    const Expr output_bytes = point_count(map_.axes) * map_.stores[0].buffer->type.bytes();
    const Axis* const next = across ? &*across : outer_.empty() ? nullptr : &outer_.back();
    plan_streaming(row, ge(output_bytes, parameters_.streaming_bytes), next, analyzer_);

    const int64_t task_points = std::max<int64_t>(parameters_.task_bytes / cost_of_point(), 1);
    room_ = int64(task_points / (row.bundle ? *as_int(row.bundle->extent) : 1));
    Stmt body = across ? transposed_tile(row, *across) : straight_tile(row);
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); ++axis) {
      const Expr length = maximum(minimum(room_, axis->extent), 1);
      const Expr first = cut(*axis, length);
      body =
          loop_over(axis->var, {first, is_constant(length, 1) ? length : minimum(axis->extent - first, length)}, body);
    }
    return for_each_tile(body);
  }

 private:
  /// The row is the last axis, or the one before it if the last is too short to be a vector.
  Row take_row() {
    Row row{.axis = outer_.back(), .stores = map_.stores};
    outer_.pop_back();
    if (!outer_.empty() && is_bundled(row.axis, outer_.back())) {
      row.bundle = std::exchange(row.axis, outer_.back());
      outer_.pop_back();
    }

    int narrowest = map_.stores[0].value.type().bytes();
    int widest = narrowest;
    for (const Expr& load : loads_) {
      if (!uses(load, row.axis.var)) continue;
      narrowest = std::min(narrowest, load.type().bytes());
      widest = std::max(widest, load.type().bytes());
    }
    const int most_lanes =
        useful_lanes(map_, row.axis, kMostRegistersAValue * target_.vector_bytes / widest, analyzer_);
    row.lanes = std::min(target_.vector_bytes / narrowest, most_lanes);
    // Each vector should start at the same place in its packed word.
    row.packing = packing(row.axis);
    if (row.packing % row.lanes != 0 && row.packing <= most_lanes) {
      row.lanes = static_cast<int>(even_length(row.lanes, 1, row.packing));
    }
    if (const int64_t extent = as_int(row.axis.extent).value_or(0); extent > 0 && extent <= most_lanes && !row.bundle) {
      row.lanes = static_cast<int>(extent);
    }
    row.has_cheap_masks = narrowest >= 4 || target_.vector_bytes >= 64;
    return row;
  }

  bool is_bundled(const Axis& inner, const Axis& outer) {
    const std::optional<int64_t> extent = as_int(inner.extent);
    const auto is_dense = [&](const Store& store) {
      return pace_of(store.indices[0], inner, analyzer_).is_contiguous() &&
             is_constant(pace_of(store.indices[0], outer, analyzer_).stride, *extent);
    };
    if (!extent || *extent < 2 || !std::ranges::all_of(map_.stores, is_dense)) return false;
    const int64_t block = block_lanes(map_.stores[0].value.type());
    if (bytes_across(inner, outer) > 0) return *extent <= std::max(block, kLongestPlainBundle);
    return *extent < block && *extent <= kLongestPlainBundle;
  }

  /// The fewest points along `axis` that share an element of some load, if any do. Otherwise 1.
  int64_t packing(const Axis& axis) {
    int64_t least = 1;
    for (const Expr& load : loads_) {
      const Pace pace = pace_of(load.as<Load>()->indices[0], axis, analyzer_);
      if (pace.group > 1 && pace.is_contiguous() && (least == 1 || pace.group < least)) least = pace.group;
    }
    return least;
  }

  int64_t bytes_across(const Axis& row, const Axis& across) {
    int64_t bytes = 0;
    for (const Expr& load : loads_) bytes += runs_across(load, row, across, analyzer_) ? load.type().bytes() : 0;
    return bytes;
  }

  /// The axis along which most of the data that is not contiguous along the row is.
  std::optional<Axis> take_axis_across(const Axis& row) {
    const auto best = std::ranges::max_element(outer_, {}, [&](const Axis& axis) { return bytes_across(row, axis); });
    if (best == outer_.end() || bytes_across(row, *best) == 0) return std::nullopt;
    Axis across = *best;
    outer_.erase(best);
    return across;
  }

  int64_t cost_of_point() const {
    int64_t bytes = 0;
    walk(
        stores_at(map_, {}), [&](const Load& load) { bytes += load.buffer->type.bytes(); },
        [&](const Store& store) { bytes += store.buffer->type.bytes(); }, [&](const Call&) { bytes += kBytesACall; });
    return bytes;
  }

  /// Cuts `axis` into lengths, which become a slower axis of the grid of tiles. Returns where this tile starts.
  Expr cut(const Axis& axis, const Expr& length) {
    room_ = floor_div(room_, maximum(minimum(axis.extent, length), 1));
    const Expr count = tiles_of(axis.extent, length);
    if (is_constant(count, 1)) return int64(0);
    grid_.insert(grid_.begin(), {Var(axis.var.name() + "_tile", kInt64), count});
    return grid_.front().var * length;
  }

  /// Cuts `axis` into lengths near `wanted` that are multiples of `step`. They are evened out, to leave no sliver.
  Side cut(const Axis& axis, int64_t wanted, int64_t step) {
    int64_t length = even_length(std::max<int64_t>(wanted, 1), 1, step);
    if (const int64_t extent = as_int(axis.extent).value_or(0); extent > 0) {
      const int64_t count = std::max<int64_t>((extent + length / 2) / length, 1);
      length = count == 1 ? extent : even_length(extent, count, step);
    }
    return {axis, cut(axis, int64(length)), length};
  }

  /// Parts of a row start on a whole vector, a whole cache line of bytes and a whole packed word.
  static int64_t row_step(const Row& row) { return std::lcm(row.lanes, 64); }

  Stmt straight_tile(const Row& row) {
    const Side along = cut(row.axis, *as_int(room_), row_step(row));
    return write_row(row, along.first, along.length, analyzer_);
  }

  Stmt transposed_tile(Row row, const Axis& across_axis) {
    const std::vector<Expr> parts =
        row.bundle ? std::vector<Expr>() : transposed_parts(map_, row.axis, across_axis, analyzer_);
    const int output_bytes = map_.stores[0].value.type().bytes();
    int64_t staged_bytes = 0;
    for (const Expr& part : parts) staged_bytes += part.type().bytes();
    const int64_t points = parameters_.stage_bytes / std::max<int64_t>(staged_bytes, output_bytes);
    const int64_t run = std::min(parameters_.run_bytes / output_bytes, as_int(row.axis.extent).value_or(points) + 1);
    // The axis across is cut first, so that one tile's reads go on where the last one's ended.
    const Side across = cut(across_axis, points / std::max<int64_t>(run, 1), target_.vector_bytes);
    const int64_t longer_run = points / across.length;
    const Side along = cut(row.axis, std::max(run, longer_run), row_step(row));

    std::vector<StagedTile> stages;
    stages.reserve(parts.size());
    for (const Expr& part : parts) {
      stages.emplace_back(part, Side{row.axis, along.first, along.length + row.period - 1}, across);
    }
    for (Store& store : row.stores) store.value = with_stages(store.value, stages);

    Stmt body = loop_over(across_axis.var, across.range(), write_row(row, along.first, along.length, analyzer_));
    for (const StagedTile& stage : stages) body = stage.fill_before(body, target_.vector_bytes, analyzer_);
    return body;
  }

  Stmt for_each_tile(Stmt body) const {
    if (grid_.empty()) return body;
    const Var tile("tile", kInt64);
    for (const auto& [var, value] : point_at(grid_, tile)) body = Let{var, value, body};
    return For{tile, point_count(grid_), body, LoopKind::parallel};
  }

  const FlatMap& map_;
  const Target& target_;
  Parameters parameters_;
  Analyzer& analyzer_;
  std::vector<Expr> loads_;
  std::vector<Axis> outer_;  ///< the axes that have not been given a part to play
  std::vector<Axis> grid_;
  Expr room_;  ///< how many times over the tile so far fits in one task
};

}  // namespace

Stmt schedule_cpu_map(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  return CpuMapRule(map, context, analyzer).build();
}

}  // namespace treadle
