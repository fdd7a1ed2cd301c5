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
/// Of weights in the text of the loop. More would be slow to compile.
constexpr int64_t kMostWeightsInLoop = 256;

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
  std::pair<bool, double> operator()(const FewRowsTiling& tiling) const {
    constexpr double kProcessorRegisters = 65536;
    constexpr double kMostRegisters = 255;
    constexpr int64_t kProcessorThreads = 2048;
    const auto by_registers = static_cast<int64_t>(kProcessorRegisters / (registers(tiling) * real(tiling.threads())));
    const int64_t resident =
        std::min({by_registers, kProcessorThreads / tiling.threads(), target_.max_shared_bytes / shared_bytes(tiling)});
    const bool is_too_large =
        resident == 0 || registers(tiling) > kMostRegisters || weights(tiling) * tiling.stages > kMostWeightsInLoop;
    return {is_too_large, cycles(tiling, std::max<int64_t>(resident, 1))};
  }

 private:
  // A thread's share of one turn.
  static int64_t weights(const FewRowsTiling& tiling) { return tiling.thread_columns() * tiling.run * tiling.runs; }
  double weight_bytes(const FewRowsTiling& tiling) const { return real(weights(tiling)) * packing_.bytes_per_weight(); }
  static double activation_vectors(const FewRowsTiling& tiling) {
    return real(pieces(tiling.rows * tiling.depth(), 8 * tiling.team_threads()));
  }

  double registers(const FewRowsTiling& tiling) const {
    constexpr double kOthers = 28;
    const int64_t sums = 4 * tiling.row_tiles() * tiling.column_tiles * (has_scales_ ? 2 : 1);
    const int64_t scales = packing_.has_adjacent_columns ? 1 : tiling.thread_columns();
    const double loaded = weight_bytes(tiling) / real(std::min<int64_t>(packing_.vector_bytes, 4)) +
                          4 * activation_vectors(tiling) + real(scales);
    return kOthers + real(sums + 4 * tiling.row_tiles()) + real(tiling.stages) * loaded;
  }

  double cycles(const FewRowsTiling& tiling, int64_t resident) const {
    constexpr double kDecodePair = 4.3;
    constexpr double kMma = 7.5;
    constexpr double kStageVector = 7;
    constexpr double kSchedulers = 4;
    constexpr double kSharedLoad = 1.3;
    constexpr double kScatteredLoad = 6;
    constexpr double kLatency = 950;
    constexpr double kLatencyInStages = 570;
    constexpr double kDependence = 1.7;
    constexpr double kBytesInCycle = 16;
    constexpr double kOverlap = 1.7;
    constexpr double kBlock = 530;
    constexpr double kSum = 0.02;
    constexpr double kCluster = 1460;
    constexpr double kClusterBlock = 125;
    constexpr double kSecondKernel = 5000;

    // Large clusters leave some processors idle.
    const int64_t processors =
        tiling.is_cluster && tiling.parts > 2 ? target_.processors * 10 / 11 : target_.processors;
    const int64_t blocks = batch_ * pieces(rows_, tiling.rows) * pieces(columns_, tiling.columns()) * tiling.parts;
    const int64_t own_blocks = pieces(blocks, std::max<int64_t>(processors, 1));
    const double waves = real(pieces(own_blocks, resident));
    const int64_t workers = tiling.teams * tiling.parts;
    const double turns = real(pieces(depth_ / tiling.depth(), workers));
    const double last_steps = real(pieces(depth_ % tiling.depth(), FewRows::kTileDepth * workers));

    const double pairs = real(weights(tiling)) / 2;
    const double issue =
        pairs * ((packing_.bytes_per_weight() < 2 ? kDecodePair : 0) + kMma / 4 * real(tiling.row_tiles())) +
        kStageVector * activation_vectors(tiling);
    const double accesses = kSharedLoad * real(tiling.row_tiles() * tiling.run * tiling.runs) / 8 +
                            (packing_.has_adjacent_columns ? kScatteredLoad * weight_bytes(tiling) / 16 : 0);
    const double work = real(own_blocks * tiling.teams * tiling.team_warps) * turns * (issue / kSchedulers + accesses);
    const double waiting = waves * turns * ((tiling.stages > 1 ? kLatencyInStages : kLatency) + kDependence * issue);
    const double memory = real(batch_) * real(columns_) * real(depth_) * packing_.bytes_per_weight() /
                          (kBytesInCycle * target_.processors);
    const double overlapped =
        std::pow(std::pow(work, kOverlap) + std::pow(waiting, kOverlap) + std::pow(memory, kOverlap), 1 / kOverlap);

    const double meeting = tiling.is_cluster  ? waves * (kCluster + kClusterBlock * real(tiling.parts))
                           : tiling.parts > 1 ? kSecondKernel
                                              : 0;
    return overlapped + waves * (kBlock + last_steps * kLatency) + meeting +
           kSum * real(own_blocks * tiling.teams * tiling.rows * tiling.columns());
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
  const int64_t elements = packing.has_adjacent_columns ? 1 : packing.vector_bytes / packing.bytes;
  const int64_t run = std::lcm(elements * packing.along_depth, 4);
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
          {"team_warps", &FewRowsTiling::team_warps, {1, 2, 3, 4, 6, 7, 8}},
          {"teams", &FewRowsTiling::teams, {1, 2, 4, 8, 16}},
          {"parts", &FewRowsTiling::parts, {1, 2, 4, 8, 32}}};
}

void for_each_tiling(std::span<const Option> options, FewRowsTiling tiling,
                     FunctionRef<void(FewRowsTiling)> action) {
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
  std::optional<FewRowsTiling> best;
  std::pair<bool, double> least;
  for_each_tiling(options, {}, [&](FewRowsTiling tiling) {
    tiling.column_run = std::gcd(tiling.thread_columns(), packing.along_columns * in_load);
    tiling.is_cluster = has_clusters && tiling.parts > 1 && tiling.parts <= kMostClusterBlocks;
    const bool is_sound = tiling.run % 4 == 0 && product.scale_group % (FewRows::kLanes * tiling.run) == 0;
    if (!is_sound || tiling.threads() > target.max_threads_per_block ||
        shared_bytes(tiling) > target.max_shared_bytes || (tiling.team_warps > 1 && tiling.teams > kNamedBarriers)) {
      return;
    }
    if (const auto cost = cost_of(tiling); !best || cost < least) std::tie(best, least) = std::pair(tiling, cost);
  });
  return best;
}

}  // namespace treadle
