// Picks the tile of a contraction on `wgmma`, by a rough count of the cycles that each would take.

#include <algorithm>
#include <cmath>

#include "ir/code_size.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "rules/tensor_core_product.h"

namespace treadle {
namespace {

using Shared = WarpgroupTiling::Shared;

constexpr int64_t kDepthBytes = 128;  // one swizzled row
constexpr int64_t kMostStages = 8;
constexpr int64_t kFewestStages = 3;
constexpr int64_t kMostParts = 32;
constexpr int64_t kMostSumsInThread = 128;

// Of one multiprocessor.
constexpr double kReceivedBytesInCycle = 64;
constexpr double kCopiedBytesInCycle = 40;  // by threads
constexpr double kLoadsForSplitLines = 1.7;
// Warpgroups that take turns have no slack, so the other block of a cluster holds them up, as do gathers.
constexpr double kDelayByCluster = 1.3;
constexpr double kDelayByGather = 1.1;
constexpr double kOperationsInCycle = 96;
constexpr double kCyclesBetweenTiles = 1200;
constexpr double kCyclesForCluster = 3000;  // to place it, and for its barriers at each end
constexpr double kOperationsInCall = 20;
constexpr double kCyclesForPanel = 200;  // of a result that TMA cannot store

double operations_in(const Epilogue& epilogue) {
  double count = 3;
  for (const Store& store : epilogue.map.stores) {
    walk(
        store.value, [&](const Binary& node) { count += node.a.type() == kInt64 ? 0 : 1; },
        [&](const Load&) { count += 2; }, [&](const Call&) { count += kOperationsInCall; });
  }
  return count;
}

struct EpilogueWork {
  double operations;  ///< for each element
  bool is_stored_by_tma;

  double cycles(const WarpgroupTiling& tiling, DataType accumulator) const {
    const auto elements = static_cast<double>(tiling.rows * tiling.columns);
    const int64_t panels = tiling.rows / WarpgroupTiling::kPanelRows / (tiling.takes_turns ? 1 : 2) * tiling.columns /
                           tiling.panel_columns(accumulator);
    return kCyclesBetweenTiles + elements * (tiling.parts == 1 ? operations : 3) / kOperationsInCycle +
           (is_stored_by_tma ? 0 : kCyclesForPanel * static_cast<double>(panels));
  }
};

double load_cycles(const MatrixOperand& operand, double side) {
  const double bytes = side * kDepthBytes;
  if (!operand.dense()) return bytes / kCopiedBytesInCycle * (operand.is_copy() ? 1 : 3);
  return bytes / kReceivedBytesInCycle * (operand.dense()->splits_lines() ? kLoadsForSplitLines : 1);
}

double cost_of(const WarpgroupTiling& tiling, const TensorCoreProduct& product, const EpilogueWork& work,
               const Target& target) {
  const Contraction& sums = product.sums;
  const auto rows = static_cast<double>(tiling.rows);
  const auto columns = static_cast<double>(tiling.columns);
  const int pairs_down = tiling.shared == Shared::right ? 2 : 1;
  const int pairs_across = tiling.shared == Shared::left ? 2 : 1;
  const double count = likely_tiles(sums.batch.size, 1) * likely_tiles(sums.rows.size, tiling.rows * pairs_down) *
                       likely_tiles(sums.columns.size, tiling.columns * pairs_across) *
                       static_cast<double>(tiling.parts);
  const double waves = count / std::max(target.processors / (pairs_down * pairs_across), 1);
  // A long kernel is bound by power, so processors that idle in its last wave are not wholly lost.
  const double turns = waves < 2 ? std::ceil(waves) : (waves + std::ceil(waves)) / 2;

  // An instruction with few columns waits for shared memory to deliver its rows.
  const double products = rows / 16 * std::max(columns / 2, 16 + columns / 4);
  const double loads =
      load_cycles(product.left, rows) / pairs_across + load_cycles(product.right, columns) / pairs_down;
  const double received = (rows + columns) * kDepthBytes / kReceivedBytesInCycle;
  // Traffic that the products hide still costs power, and so clock speed.
  const double step = std::max({products, loads, received}) + loads / 8;
  const bool is_cluster = tiling.shared != Shared::none;
  const bool gathers = !product.left.dense() || !product.right.dense();
  const double delay = (is_cluster ? kDelayByCluster : 1) * (gathers ? kDelayByGather : 1);
  const double sum =
      likely_tiles(sums.depth.size, tiling.depth * tiling.parts) * step * (tiling.takes_turns ? delay : 1);
  const double epilogue = work.cycles(tiling, product.accumulator);
  const double total = tiling.takes_turns ? turns * std::max(sum, epilogue) + std::min(sum, epilogue) + epilogue
                                          : turns * (sum + epilogue);
  return total + cost_of_parts(product, tiling.parts) + (is_cluster ? kCyclesForCluster : 0);
}

std::vector<WarpgroupTiling> shapes_for(const TensorCoreProduct& product, const RuleContext& context) {
  const DataType type = product.left.type();
  // A float8 product has a second set of sums, and a loader that gathers leaves fewer registers for them.
  const int64_t most_sums = !type.is_float() || type.bits > 8               ? kMostSumsInThread
                            : product.left.dense() && product.right.dense() ? kMostSumsInThread * 3 / 4
                                                                            : kMostSumsInThread / 2;
  const int64_t column_step = product.right.runs_along_depth() ? 16 : 32;
  std::vector<WarpgroupTiling> shapes;
  for (const bool takes_turns : {false, true}) {
    for (const int64_t own_rows : {64, 128}) {
      const int64_t rows = takes_turns ? own_rows : 2 * own_rows;
      for (int64_t columns = most_sums * 128 / own_rows; columns >= column_step; columns -= column_step) {
        const int64_t room =
            (context.target.max_shared_bytes - kWarpgroupSpareBytes) / ((rows + columns) * kDepthBytes);
        const int64_t stages = std::min(context.choose("stages", kMostStages, {kFewestStages + 1}), room);
        if (room >= kFewestStages)
          shapes.push_back(
              {{rows, columns, kDepthBytes / type.bytes(), std::max<int64_t>(stages, 2)}, Shared::none, takes_turns});
      }
    }
  }
  return shapes;
}

}  // namespace

std::optional<WarpgroupTiling> WarpgroupTiling::choose(const TensorCoreProduct& product, const RuleContext& context,
                                                       Analyzer& analyzer) {
  std::vector<WarpgroupTiling> all;
  for (WarpgroupTiling tiling : shapes_for(product, context)) {
    for (const Shared shared : {Shared::none, Shared::left, Shared::right}) {
      if (shared != Shared::none && !(product.left.dense() && product.right.dense())) continue;
      tiling.shared = shared;
      for (tiling.parts = 1; tiling.parts <= kMostParts; tiling.parts += tiling.parts / 4 + 1) all.push_back(tiling);
    }
  }
  if (all.empty()) return std::nullopt;
  const EpilogueWork work{operations_in(product.sums.epilogue), product.dense_result(analyzer).has_value()};
  std::vector<double> costs;
  for (const WarpgroupTiling& each : all) costs.push_back(cost_of(each, product, work, context.target));
  return all[context.choose_cheapest(costs, [&](size_t position) -> RuleContext::Settings {
    const WarpgroupTiling& each = all[position];
    return {{"tile_rows", each.rows},
            {"tile_columns", each.columns},
            {"parts", each.parts},
            {"shared_operand", static_cast<int>(each.shared) + 1},
            {"tiles_in_flight", each.takes_turns ? 2 : 1}};
  })];
}

}  // namespace treadle
