// Tiles a product with few rows. How the weights lie in memory decides what a thread may load, and a count of cycles
// chooses among the rest.

#include <cmath>
#include <numeric>

#include "ir/operators.h"
#include "rules/few_rows/product.h"
#include "rules/matrix_operand.h"
#include "support/function_ref.h"

namespace treadle {
namespace {

constexpr int64_t kMostClusterBlocks = 8;
constexpr int64_t kNamedBarriers = 15;
constexpr int64_t kMostColumnTiles = 8;
/// Of one thread. More would be slow to compile.
constexpr int64_t kMostWeightsInTurn = 160;

int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }
double real(int64_t count) { return static_cast<double>(count); }

int64_t shared_bytes(const FewRowsTiling& tiling) {
  const int64_t team_words = tiling.rows * (tiling.runs * FewRows::kLanes * tiling.run_pitch() + tiling.sums_pitch());
  return 4 * (tiling.teams * team_words + (tiling.is_cluster ? tiling.rows * tiling.columns() + tiling.parts : 0));
}

/// The constants were fitted to timings on Hopper, over many shapes and formats.
class CostModel {
 public:
  CostModel(const FewRows& product, const Packing& packing, int64_t rows, const Target& target)
      : packing_(packing),
        target_(target),
        batch_(as_int(product.batch.extent).value_or(1)),
        rows_(rows),
        columns_(likely_size(product.column.extent)),
        depth_(likely_size(product.depth.extent)),
        has_scales_(product.scale) {}

  /// Those that would spill registers or have too much code come last.
  double operator()(const FewRowsTiling& tiling) const {
    constexpr double kPenalty = 1e6;
    constexpr double kProcessorRegisters = 65536;
    constexpr double kMostRegisters = 255;
    constexpr int64_t kProcessorThreads = 2048;
    const auto by_registers = static_cast<int64_t>(kProcessorRegisters / (registers(tiling) * real(tiling.threads())));
    const int64_t resident =
        std::min({by_registers, kProcessorThreads / tiling.threads(), target_.max_shared_bytes / shared_bytes(tiling)});
    const bool is_too_large =
        resident == 0 || registers(tiling) > kMostRegisters || weights(tiling) > kMostWeightsInTurn;
    return (is_too_large ? kPenalty : 1) * cycles(tiling, std::max<int64_t>(resident, 1));
  }

 private:
  bool is_decoded() const { return packing_.bytes_per_weight() < 2; }

  // A thread's share of one turn.
  static int64_t weights(const FewRowsTiling& tiling) { return tiling.thread_columns() * tiling.run * tiling.runs; }
  double weight_bytes(const FewRowsTiling& tiling) const { return real(weights(tiling)) * packing_.bytes_per_weight(); }
  static double activation_vectors(const FewRowsTiling& tiling) {
    return real(pieces(tiling.rows * tiling.depth(), 8 * tiling.team_threads()));
  }

  double registers(const FewRowsTiling& tiling) const {
    constexpr double kOthers = 26;
    const int64_t sums = 4 * tiling.row_tiles() * tiling.column_tiles * (has_scales_ ? 2 : 1);
    const int64_t scales = is_decoded() ? tiling.thread_columns() : 0;
    const double loaded = weight_bytes(tiling) / real(std::min<int64_t>(packing_.vector_bytes, 4)) +
                          4 * activation_vectors(tiling) + real(scales);
    return kOthers + real(sums + 4 * tiling.row_tiles()) + real(tiling.stages) * loaded;
  }

  /// That a warp takes to issue one turn's instructions.
  double issue_cycles(const FewRowsTiling& tiling) const {
    constexpr double kDecodePair = 2.9;
    constexpr double kMma = 5.5;
    constexpr double kStageVector = 8;
    const double pairs = real(weights(tiling)) / 2;
    return pairs * ((is_decoded() ? kDecodePair : 0) + kMma / 4 * real(tiling.row_tiles())) +
           kStageVector * activation_vectors(tiling);
  }

  /// That a processor spends on one turn of one warp.
  double turn_cycles(const FewRowsTiling& tiling) const {
    constexpr double kSchedulers = 4;
    constexpr double kSharedLoad = 3.5;
    const double global_load = packing_.has_adjacent_columns ? 13 : 4;  // a quad's lanes then read different rows
    return issue_cycles(tiling) / kSchedulers + global_load * weight_bytes(tiling) / 16 +
           kSharedLoad * real(tiling.row_tiles() * tiling.run * tiling.runs) / 8;
  }

  /// For the weights to come from memory, and each block's activations from the cache.
  double memory_cycles(const FewRowsTiling& tiling) const {
    constexpr double kMemoryBytes = 19;
    constexpr double kCacheBytes = 190;
    constexpr double kSegmentOverhead = 4;
    const double each = packing_.bytes_per_weight();
    const double segment = each * real(packing_.has_adjacent_columns ? tiling.columns() * packing_.along_depth
                                                                     : tiling.depth() * packing_.along_columns);
    return real(batch_) * real(depth_) / target_.processors *
           (real(columns_) * each * (1 + kSegmentOverhead / segment) / kMemoryBytes +
            real(pieces(columns_, tiling.columns()) * rows_) * 2 / kCacheBytes);
  }

  /// For the parts of the depth to be added up.
  double meeting_cycles(const FewRowsTiling& tiling, double waves) const {
    constexpr double kCluster = 1070;
    constexpr double kClusterBlock = 100;
    constexpr double kLaunch = 5000;
    constexpr double kSumsInCycle = 330;
    if (tiling.is_cluster) return waves * (kCluster + kClusterBlock * real(tiling.parts));
    return tiling.parts == 1 ? 0 : kLaunch + real(batch_) * real(tiling.parts * rows_) * real(columns_) / kSumsInCycle;
  }

  double cycles(const FewRowsTiling& tiling, int64_t resident) const {
    constexpr double kLatency = 1100;
    constexpr double kLatencyInStages = 770;
    constexpr double kDependence = 1.6;
    constexpr double kOverlap = 1.75;
    constexpr double kShareOfLastTurn = 0.15;
    constexpr double kBlock = 450;
    constexpr double kSum = 0.017;

    // Large clusters leave some processors idle.
    const int64_t processors =
        target_.processors - (tiling.is_cluster && tiling.parts > 2 ? target_.processors / 11 : 0);
    const double blocks =
        real(batch_) * real(pieces(rows_, tiling.rows) * pieces(columns_, tiling.columns()) * tiling.parts);
    const double own_blocks = std::ceil(blocks / real(processors));
    const double waves = std::max(std::ceil(own_blocks / real(resident)), 1.0);
    const int64_t workers = tiling.teams * tiling.parts;
    const int64_t turns = pieces(depth_ / tiling.depth(), workers);
    const int64_t last_steps = pieces(depth_ % tiling.depth(), FewRows::kTileDepth * workers);

    const double turn = own_blocks * real(tiling.teams * tiling.team_warps) * turn_cycles(tiling);
    const double latency = tiling.stages > 1 && turns > tiling.stages ? kLatencyInStages : kLatency;
    const double waiting = waves * real(turns) * (latency + kDependence * issue_cycles(tiling));
    double overlapped = 0;
    for (const double limit : {real(turns) * turn, waiting, memory_cycles(tiling)})
      overlapped += std::pow(limit, kOverlap);
    return std::pow(overlapped, 1 / kOverlap) + kShareOfLastTurn * turn / waves +
           waves * (kBlock + real(last_steps) * kLatency) + meeting_cycles(tiling, waves) +
           kSum * own_blocks * real(tiling.teams * tiling.rows * tiling.columns());
  }

  const Packing& packing_;
  const Target& target_;
  int64_t batch_, rows_, columns_, depth_;
  bool has_scales_;
};

/// Where columns are adjacent, a thread's fill at least two words, or one if that would be too many.
int64_t fewest_column_tiles(const Packing& packing) {
  if (!packing.has_adjacent_columns) return 1;
  const auto tiles_in = [&](int64_t bytes) {
    return std::lcm(packing.along_columns * std::max<int64_t>(bytes / packing.bytes, 1), 2) / 2;
  };
  return std::max<int64_t>(tiles_in(8) <= kMostColumnTiles ? tiles_in(8) : tiles_in(4), 2);
}

struct Option {
  std::string_view name;
  int64_t FewRowsTiling::* field;
  std::vector<int64_t> values;
};

std::vector<Option> options_for(const FewRows& product, const Packing& packing, int64_t rows) {
  const int64_t tiles = fewest_column_tiles(packing);
  const int64_t groups = packing.has_adjacent_columns ? 1 : packing.vector_bytes / (packing.bytes * packing.elements);
  const int64_t run = std::lcm(std::max<int64_t>(groups, 1) * packing.along_depth, 4);
  std::vector<int64_t> runs{run};
  if (packing.has_adjacent_columns) runs = {run, 2 * run, 4 * run};
  if (product.scale) {
    for (int64_t& each : runs) each = std::gcd(each, product.scale_group / FewRows::kLanes);
  }
  std::vector<int64_t> counts{1};
  if (!packing.has_adjacent_columns || product.scale) counts.push_back(2);
  if (!packing.has_adjacent_columns && (runs[0] < run || packing.vector_bytes < 8)) counts.push_back(4);
  std::vector<int64_t> heights;
  for (const int64_t most : {64, 32, 16}) {
    if (heights.empty() || most < heights.back()) heights.push_back(pieces(rows, pieces(rows, most)));
  }
  return {{"tile_rows", &FewRowsTiling::rows, heights},
          {"column_tiles", &FewRowsTiling::column_tiles, {tiles, 2 * tiles, 4 * tiles}},
          {"run", &FewRowsTiling::run, runs},
          {"runs", &FewRowsTiling::runs, counts},
          {"stages", &FewRowsTiling::stages, {1, 2}},
          {"team_warps", &FewRowsTiling::team_warps, {1, 2, 4, 8}},
          {"teams", &FewRowsTiling::teams, {1, 2, 4, 8, 16}},
          {"parts", &FewRowsTiling::parts, {1, 2, 4, 8, 32}}};
}

void for_each_tiling(std::span<const Option> options, FewRowsTiling tiling, FunctionRef<void(FewRowsTiling)> action) {
  if (options.empty()) return action(tiling);
  for (const int64_t value : options.front().values) {
    tiling.*options.front().field = value;
    for_each_tiling(options.subspan(1), tiling, action);
  }
}

}  // namespace

std::optional<FewRowsTiling> FewRowsTiling::choose(const FewRows& product, const Packing& packing, int64_t rows,
                                                   const RuleContext& context) {
  const Target& target = context.target;
  const bool has_clusters = target.compute_capability() >= 90;
  std::vector<Option> options = options_for(product, packing, rows);
  for (Option& option : options) {
    if (const int64_t chosen = context.choose(option.name, 0); chosen > 0) option.values = {chosen};
  }
  const CostModel cost_of(product, packing, rows, target);
  const int64_t in_load = packing.has_adjacent_columns ? packing.vector_bytes / packing.bytes : 1;
  std::vector<FewRowsTiling> all;
  std::vector<double> costs;
  for_each_tiling(options, {}, [&](FewRowsTiling tiling) {
    tiling.column_run = std::gcd(tiling.thread_columns(), packing.along_columns * in_load);
    tiling.is_cluster = has_clusters && tiling.parts > 1 && tiling.parts <= kMostClusterBlocks;
    const bool is_sound = tiling.run % 4 == 0 && product.scale_group % (FewRows::kLanes * tiling.run) == 0;
    if (!is_sound || tiling.threads() > target.max_threads_per_block ||
        shared_bytes(tiling) > target.max_shared_bytes || (tiling.team_warps > 1 && tiling.teams > kNamedBarriers)) {
      return;
    }
    all.push_back(tiling);
    costs.push_back(cost_of(tiling));
  });
  if (all.empty()) return std::nullopt;
  return all[context.choose_cheapest(costs, [&](size_t each) {
    RuleContext::Settings settings;
    for (const Option& option : options) settings.emplace_back(option.name, all[each].*option.field);
    return settings;
  })];
}

}  // namespace treadle
