// Large tiles reuse the most, but waste the most at the edges and may leave processors idle. A rough count of the
// instructions that the busiest processor issues decides among them.

#include "rules/thread_tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/code_size.h"
#include "ir/operators.h"

namespace treadle {
namespace {

constexpr ThreadTiling::Side kSides[] = {{128, 8}, {64, 8}, {32, 8}, {32, 4}, {16, 2}};
constexpr int64_t kFewestThreads = 64;
constexpr int64_t kMostThreads = 256;
/// A larger patch takes nearly all of a thread's registers, and a processor then holds only so many threads.
constexpr int64_t kUsualPatch = 64;
constexpr int64_t kThreadsWithLargePatches = 256;
constexpr ThreadTiling kWithLargePatches[] = {{{128, 16}, {128, 8}, 8, 1}, {{128, 8}, {256, 16}, 8, 1}};
/// No other block fills the time in which such a block starts and ends, so that must be small beside its sums.
constexpr int64_t kLeastDepthForLargePatches = 1024;
/// It is written out for each total of a patch.
constexpr int64_t kShortEpilogue = 128;
constexpr int64_t kMostParts = 256;
constexpr int64_t kMostBlocksInParts = 8;
constexpr int64_t kShortestPart = 128;
/// What a symbolic size is taken to be.
constexpr int64_t kLikelySize = 2048;
constexpr int64_t kLikelyBatch = 16;

// In the time of one thread's multiplication
constexpr double kSharedLoadCost = 2.5;
constexpr int64_t kLeastFetchCost = 10;
constexpr int64_t kMostFetchCost = 40;
constexpr double kStoreCost = 40;
constexpr double kLaunchCost = 500'000;
/// With fewer on a processor, latency shows.
constexpr double kEnoughThreads = 384;

int64_t tiles_in(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

struct Sizes {
  int64_t batch, rows, columns, depth;
};

int64_t tile_count(const ThreadTiling& tiling, const Sizes& sizes) {
  return sizes.batch * tiles_in(sizes.rows, tiling.rows.block) * tiles_in(sizes.columns, tiling.columns.block);
}

/// Of one element of each operand. A gather's indices and guards take longer than its load.
struct FetchCosts {
  explicit FetchCosts(const Contraction& product) : left(of(product.left)), right(of(product.right)) {}
  static int64_t of(const Expr& operand) { return std::clamp(code_size(operand), kLeastFetchCost, kMostFetchCost); }

  int64_t left, right;
};

double cost_of(const ThreadTiling& tiling, const Sizes& sizes, const FetchCosts& fetch, const Target& target) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const auto [rows, columns, depth, parts] = tiling;

  // Blocks with large patches are too few to keep a processor busy alone, so a wave that is not full takes as long.
  const int64_t wave = tiling.patch() > kUsualPatch ? kThreadsWithLargePatches / tiling.threads() : 1;
  const double blocks = real(tiles_in(tile_count(tiling, sizes) * parts, wave * target.processors) * wave);
  const double area = real(rows.block * columns.block);
  const double step = area + kSharedLoadCost * real(tiling.threads() * (rows.thread + columns.thread)) +
                      real(fetch.left * rows.block + fetch.right * columns.block);
  const double block = step * real((tiles_in(sizes.depth, depth * parts) + 1) * depth) + kStoreCost * area;
  const double latency = std::max(1.0, std::sqrt(kEnoughThreads / (blocks * real(tiling.threads()))));
  return blocks * block * latency + (parts > 1 ? kLaunchCost + blocks * kStoreCost * area : 0);
}

bool fits(const ThreadTiling& tiling, DataType total, const Target& target) {
  const auto [rows, columns, depth, parts] = tiling;
  const int64_t elements = 2 * depth * (rows.block + columns.block + 2 * kSpareElements);
  return rows.threads() >= 2 && columns.threads() >= 1 && depth >= 2 &&
         tiling.threads() <= std::min<int64_t>(target.max_threads_per_block, target.max_block[0]) &&
         elements * total.bytes() <= target.max_shared_bytes;
}

/// Only CUDA promises 255 registers, and operands that must be worked out need some of them.
bool has_room_for_large_patches(const Contraction& product, const Target& target) {
  return target.kind == TargetKind::cuda && product.total.bytes() == 4 && product.left.as<Load>() &&
         product.right.as<Load>() && product.depth.axes.size() == 1 &&
         code_size(stores_at(product.epilogue.map, {})) <= kShortEpilogue;
}

/// Each in one part.
std::vector<ThreadTiling> candidates_for(const Contraction& product, const Sizes& sizes, const Target& target) {
  const bool is_wide = product.total.bytes() > 4;
  std::vector<ThreadTiling> tilings;
  for (const ThreadTiling::Side& rows : kSides) {
    for (ThreadTiling::Side columns : kSides) {
      if (is_wide) columns.thread = std::min<int64_t>(columns.thread, 4);
      ThreadTiling tiling{rows, columns, is_wide || sizes.depth <= 8 ? 8 : 16, 1};
      if (!fits(tiling, product.total, target)) tiling.depth /= 2;
      if (tiling.threads() >= kFewestThreads && tiling.threads() <= kMostThreads) tilings.push_back(tiling);
    }
  }
  if (has_room_for_large_patches(product, target) && sizes.depth >= kLeastDepthForLargePatches)
    tilings.insert(tilings.end(), std::begin(kWithLargePatches), std::end(kWithLargePatches));
  std::erase_if(tilings, [&](const ThreadTiling& tiling) { return !fits(tiling, product.total, target); });
  return tilings;
}

}  // namespace

std::optional<ThreadTiling> choose_thread_tiling(const Contraction& product, const RuleContext& context) {
  const auto likely = [](const Dimension& dimension) { return as_int(dimension.size).value_or(kLikelySize); };
  const Sizes sizes{as_int(product.batch.size).value_or(kLikelyBatch), likely(product.rows), likely(product.columns),
                    likely(product.depth)};
  const auto choose = [&](std::string_view name, int64_t heuristic, const std::vector<int64_t>& others = {}) {
    return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(context.choose(name, heuristic, others))));
  };
  const bool may_split = as_int(product.batch.size * product.rows.size * product.columns.size).has_value();
  const int64_t most_parts = may_split ? std::clamp<int64_t>(sizes.depth / kShortestPart, 1, kMostParts) : 1;

  const FetchCosts fetch(product);
  std::vector<ThreadTiling> all;
  std::vector<double> costs;
  for (ThreadTiling tiling : candidates_for(product, sizes, context.target)) {
    const int64_t to_fill =
        kMostBlocksInParts * context.target.processors / std::max<int64_t>(tile_count(tiling, sizes), 1);
    const int64_t most = tiling.patch() > kUsualPatch ? 1 : std::clamp<int64_t>(to_fill, 1, most_parts);
    for (; tiling.parts <= most; ++tiling.parts) {
      all.push_back(tiling);
      costs.push_back(cost_of(tiling, sizes, fetch, context.target));
    }
  }
  if (all.empty()) return std::nullopt;
  const ThreadTiling& best = all[context.choose_cheapest(costs, [&](size_t each) -> RuleContext::Settings {
    const auto& [rows, columns, depth, parts] = all[each];
    return {{"block_rows", rows.block},
            {"thread_rows", rows.thread},
            {"block_columns", columns.block},
            {"thread_columns", columns.thread},
            {"parts", parts}};
  })];
  const ThreadTiling chosen{
      {choose("block_rows", best.rows.block), choose("thread_rows", best.rows.thread)},
      {choose("block_columns", best.columns.block), choose("thread_columns", best.columns.thread)},
      choose("block_depth", best.depth, around(best.depth)),
      context.choose("parts", best.parts)};
  return fits(chosen, product.total, context.target) ? std::optional(chosen) : std::nullopt;
}

}  // namespace treadle
