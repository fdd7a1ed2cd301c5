// Decides whether a contraction has few rows, and tiles it by how its weights lie in memory.

#include "rules/few_rows.h"

#include <bit>
#include <numeric>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/fetch.h"
#include "rules/pairs.h"
#include "rules/rules.h"

namespace treadle {
namespace {

constexpr int64_t kMostRows = 64;
constexpr int64_t kFewestColumns = 32;
constexpr int64_t kLeastDepth = 128;
/// Of an operand's expression as a tree. A thread has hundreds of copies of it.
constexpr int64_t kMostNodes = 256;
constexpr int64_t kLongestRun = 64;
constexpr int64_t kLoadBytes = 16;

int64_t round_up(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }
int64_t size_or(const Expr& size, int64_t unknown) { return as_int(size).value_or(unknown); }

bool is_short(const Expr& expr, int64_t& nodes) {
  if (++nodes <= kMostNodes) for_each_operand(expr, [&](const Expr& operand) { is_short(operand, nodes); });
  return nodes <= kMostNodes;
}

/// The load that has most of the weights' bytes. One element of it holds `along_depth` x `along_columns` weights.
struct Packing {
  int64_t bytes = 0;
  int64_t along_depth = 1;
  int64_t along_columns = 1;
  bool has_adjacent_columns = false;

  double bytes_per_weight() const {
    return static_cast<double>(bytes) / static_cast<double>(along_depth * along_columns);
  }
};

Packing packing_of(const FewRows& product, Analyzer& analyzer) {
  Packing largest;
  walk(product.weight, [&](const Load& load) {
    const std::vector<Expr> strides = strides_of(load.buffer);
    Expr index = int64(0);
    for (size_t axis = 0; axis < strides.size(); ++axis) index = index + load.indices[axis] * strides[axis];
    index = analyzer.simplify(index);
    const Pace deep = pace_of(index, product.depth, analyzer);
    const Pace wide = pace_of(index, product.column, analyzer);
    if (!deep.stride || !wide.stride || deep.is_still() || wide.is_still()) return;
    const Packing packing{load.buffer->type.bytes(), deep.group, wide.group, wide.is_contiguous()};
    if (packing.bytes_per_weight() > largest.bytes_per_weight()) largest = packing;
  });
  return largest;
}

/// The rows are the shorter side. One of unknown length is taken to be shorter than any but a short one.
FewRows as_few_rows(Contraction found, Analyzer& analyzer) {
  if (size_or(found.columns.size, kMostRows + 1) < size_or(found.rows.size, kMostRows + 1)) {
    std::swap(found.rows, found.columns);
    std::swap(found.left, found.right);
  }
  VarMap<Expr> point;
  const auto merged = [&](std::string name, const Dimension& dimension) {
    Axis axis{Var(std::move(name), kInt64), dimension.size};
    analyzer.bind_range(axis.var, axis.extent);
    point.merge(dimension.at(axis.var));
    return axis;
  };
  FewRows product{merged("batch", found.batch), merged("row", found.rows), merged("column", found.columns),
                  merged("depth", found.depth)};
  product.type = found.left.type();
  product.activation = substitute(found.left, point);
  product.weight = substitute(found.right, point);
  product.total = found.epilogue.totals.front();
  product.epilogue = found.epilogue.at(point, {product.total});
  return product;
}

FewRowsTiling choose_tiling(const FewRows& product, const Packing& packing, int64_t rows, const RuleContext& context) {
  constexpr int64_t kUsualSize = 4096;
  constexpr int64_t kMostRowTiles = 4;
  constexpr int64_t kMostTiles = 16;
  constexpr int64_t kMostColumnTiles = 8;
  constexpr int64_t kWarps = 8;
  constexpr double kMostBlockBytes = 128 << 10;
  const int64_t processors = context.target.processors;
  const int64_t columns = size_or(product.column.extent, kUsualSize);
  const int64_t depth = size_or(product.depth.extent, kUsualSize);

  FewRowsTiling tiling;
  const int64_t row_tiles = round_up(rows, FewRows::kTileRows) / FewRows::kTileRows;
  const int64_t row_blocks = round_up(row_tiles, kMostRowTiles) / kMostRowTiles;
  tiling.row_tiles = context.choose("row_tiles", round_up(row_tiles, row_blocks) / row_blocks);
  const int64_t per_load = kLoadBytes / packing.bytes * packing.along_depth;
  tiling.run = context.choose("run", std::lcm(per_load, 4));
  tiling.run = round_up(tiling.run, 4);

  const auto blocks = [&](int64_t tiles) {
    const int64_t width = tiles * FewRows::kTileColumns;
    return size_or(product.batch.extent, 1) * row_blocks * (round_up(columns, width) / width);
  };
  const int64_t per_word = packing.along_columns * std::max<int64_t>(4 / packing.bytes, 1);
  int64_t tiles = packing.has_adjacent_columns ? std::lcm(per_word, 2) / 2 : 1;
  const int64_t most = std::min(kMostColumnTiles / 2, kMostTiles / tiling.row_tiles);
  while (2 * tiles <= most && blocks(2 * tiles) * 10 >= processors * 9) tiles *= 2;
  tiling.column_tiles = context.choose("column_tiles", tiles);
  tiling.runs = context.choose("runs", 1);

  const int64_t turns = std::max<int64_t>(depth / tiling.depth(), 1);
  const int64_t warp_bytes = 4 * std::min(rows, tiling.rows()) * (tiling.columns() + 4);
  const int64_t most_warps = std::min<int64_t>(context.target.max_shared_bytes / warp_bytes,
                                               context.target.max_threads_per_block / context.target.warp_size);
  tiling.warps = std::min(context.choose("warps", std::min(kWarps, turns)), most_warps);
  const double block_bytes = packing.bytes_per_weight() * static_cast<double>(tiling.columns() * depth);
  const int64_t splits = std::min(processors / std::max<int64_t>(blocks(tiling.column_tiles), 1),
                                  static_cast<int64_t>(block_bytes / kMostBlockBytes));
  tiling.splits = context.choose("splits", std::max<int64_t>(splits, 1));
  return tiling;
}

}  // namespace

Verdict few_rows(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  if (context.target.kind != TargetKind::cuda || context.target.compute_capability() < 80) {
    return Declined{"it needs the tensor cores of sm_80 or later"};
  }
  const std::variant<Contraction, Declined> found = as_contraction(stages, analyzer);
  if (const auto* declined = std::get_if<Declined>(&found)) return *declined;
  const auto& contraction = std::get<Contraction>(found);
  FewRows product = as_few_rows(contraction, analyzer);

  const int64_t rows = size_or(product.row.extent, kMostRows);
  if (rows == 0 || rows > kMostRows) return Declined{fmt::format("it has {} rows, not 1 to {}", rows, kMostRows)};
  if (size_or(product.column.extent, kFewestColumns) < kFewestColumns ||
      size_or(product.depth.extent, kLeastDepth) < kLeastDepth) {
    return Declined{"its matrix of weights is small"};
  }
  if (!product.type.is_float() || product.type.bits != 16 || !contraction.total.is_float() ||
      contraction.total.bits > 32) {
    return Declined{"it is not a product of float16 or bfloat16 rows, summed in at most 32 bits"};
  }
  for (Expr* const operand : {&product.activation, &product.weight}) {
    if (int64_t nodes = 0; !is_short(*operand, nodes)) return Declined{"the expression of an operand is too long"};
    *operand = value_at(*operand, {}, analyzer);
  }
  if (!Pairing(product.type, analyzer).holds(product.weight)) {
    return Declined{fmt::format("its weights are {}, and {} may not hold them", product.weight.type(), product.type)};
  }
  const Packing packing = packing_of(product, analyzer);
  if (packing.bytes == 0 || packing.along_depth * kLoadBytes / packing.bytes > kLongestRun ||
      packing.along_columns > FewRows::kTileColumns) {
    return Declined{"its weights are not a matrix in memory, of at least 2 bits each"};
  }
  if (rows == 1 && packing.bytes_per_weight() >= 2) return Declined{"one row of plain weights needs no tensor cores"};

  const FewRowsTiling tiling = choose_tiling(product, packing, rows, context);
  if (tiling.warps == 0) return Declined{"a tile of sums does not fit in shared memory"};
  return Scheduled{.stages = contraction.epilogue.stages,
                   .body = few_rows_kernels(product, tiling, context, analyzer),
                   .facts = {{"tile", fmt::format("{} x {} x {}", tiling.rows(), tiling.columns(), tiling.depth())},
                             {"warps along the depth", std::to_string(tiling.warps)},
                             {"blocks along the depth", std::to_string(tiling.splits)}}};
}

}  // namespace treadle
