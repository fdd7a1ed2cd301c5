// Tiles a product with few rows by how its weights lie in memory.

#include <numeric>

#include "ir/operators.h"
#include "rules/few_rows/product.h"

namespace treadle {
namespace {

constexpr int64_t kUsualSize = 4096;
constexpr int64_t kMostBlockRows = 64;
constexpr int64_t kMostClusterBlocks = 8;
/// Each has a named barrier.
constexpr int64_t kMostTeams = 15;

int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

}  // namespace

int64_t FewRowsTiling::shared_bytes() const {
  const int64_t team_words = rows * (runs * FewRows::kLanes * run_pitch() + sums_pitch());
  return 4 * (teams * team_words + (is_cluster ? rows * columns() + parts : 0));
}

FewRowsTiling FewRowsTiling::choose(const FewRows& product, const Packing& packing, int64_t rows,
                                    const RuleContext& context) {
  const Target& target = context.target;
  const int64_t columns = as_int(product.column.extent).value_or(kUsualSize);
  const int64_t depth = as_int(product.depth.extent).value_or(kUsualSize);
  const int64_t row_blocks = pieces(rows, context.choose("block_rows", kMostBlockRows));
  const int64_t in_load = Packing::kLoadBytes / packing.bytes;

  FewRowsTiling tiling;
  tiling.rows = pieces(rows, row_blocks);
  const int64_t in_word = packing.along_columns * std::max<int64_t>(4 / packing.bytes, 1);
  tiling.column_tiles = context.choose("column_tiles", packing.has_adjacent_columns ? std::lcm(in_word, 4) / 2 : 2);
  tiling.column_run =
      std::gcd(tiling.thread_columns(), packing.along_columns * (packing.has_adjacent_columns ? in_load : 1));
  const int64_t run =
      packing.has_adjacent_columns ? std::lcm(2 * packing.along_depth, 16) : in_load * packing.along_depth;
  tiling.run = std::lcm(context.choose("run", std::min(run, packing.along_depth * in_load)), 4);
  if (product.scale) tiling.run = std::gcd(tiling.run, product.scale_group / FewRows::kLanes);
  tiling.runs = context.choose("runs", 1);
  tiling.team_warps = context.choose("team_warps", rows <= 4 ? 1 : 4);
  tiling.stages = context.choose("stages", 1);

  const int64_t blocks = as_int(product.batch.extent).value_or(1) * row_blocks * pieces(columns, tiling.columns());
  const int64_t turns = std::max<int64_t>(depth / tiling.depth(), 1);
  const int64_t parts = std::min({target.processors / std::max<int64_t>(blocks, 1), turns / 8, kMostClusterBlocks});
  tiling.parts = context.choose("parts", std::max<int64_t>(parts, 1));
  tiling.is_cluster = tiling.parts > 1 && tiling.parts <= kMostClusterBlocks && target.compute_capability() >= 90;
  tiling.teams = context.choose("teams", std::min<int64_t>(rows > 32 ? 2 : 4, turns));
  if (tiling.team_warps > 1) tiling.teams = std::min(tiling.teams, kMostTeams);
  while (tiling.teams > 1 && tiling.shared_bytes() > target.max_shared_bytes) --tiling.teams;
  return tiling;
}

}  // namespace treadle
