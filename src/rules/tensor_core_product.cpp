// The rule for contractions of 8- and 16-bit operands on NVIDIA's tensor cores.

#include "rules/tensor_core_product.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "ir/tile_calls.h"
#include "rules/partial_sums.h"
#include "rules/rules.h"

namespace treadle {
namespace {

/// Below these, most of a tensor core's work would be padding.
constexpr int64_t kFewestRows = 9;
constexpr int64_t kFewestTerms = 8;
constexpr int64_t kFewestRowsForWarpgroups = 48;
/// With fewer products for each element, one warpgroup cannot work out an operand as fast as two multiply it.
constexpr int64_t kFewestUsesForOneLoader = 128;
constexpr int64_t kTilesInBand = 8;

/// `value` in a 16-bit float type, if that holds it exactly.
Expr exactly_as(DataType type, const Expr& value) {
  if (type.bits != 16 || !type.is_float()) return {};
  const auto* conversion = value.as<Cast>();
  const Expr& source =
      conversion && conversion->value.type().bits == 8 && value.type().bits >= 16 && value.type().is_float()
          ? conversion->value
          : value;
  return source.type() == type || (source.type().bits == 8 && (source.type().is_float() || conversion))
             ? cast(type, source)
             : Expr();
}

/// Gives the operands types that this GPU's tensor cores multiply, and returns that of their sums.
std::optional<DataType> settle_types(Contraction& sums, int capability) {
  const DataType left = sums.left.type();
  const DataType right = sums.right.type();
  if (sums.total == kInt32) {
    return left.bits == 8 && right.bits == 8 && left.is_integer() && right.is_integer() ? std::optional(kInt32)
                                                                                        : std::nullopt;
  }
  if (!sums.total.is_float() || sums.total.bits > 32 || sums.total.bits < 16) return std::nullopt;
  if (left.bits == 8 && right.bits == 8 && capability >= 89) return kFloat32;
  for (const DataType type : {kFloat16, kBFloat16}) {
    const Expr a = exactly_as(type, sums.left);
    const Expr b = exactly_as(type, sums.right);
    if (!a || !b) continue;
    std::tie(sums.left, sums.right) = std::pair(a, b);
    return kFloat32;
  }
  return std::nullopt;
}

std::string name_of(const Expr& operand) {
  std::string name;
  walk(operand, [&](const Load& load) {
    if (name.empty()) name = load.buffer->name;
  });
  return name.empty() ? "factor" : name;
}

Stmt in_parts(TensorCoreProduct product, int64_t parts, const RuleContext& context, Analyzer& analyzer,
              FunctionRef<Stmt(const TensorCoreProduct&)> make) {
  return sum_in_parts(product.sums, parts, product.accumulator, context, analyzer,
                      [&](const Contraction& each, const Expr& part) {
                        product.sums = each;
                        product.part = part;
                        product.parts = parts;
                        return make(product);
                      });
}

Scheduled described(const TensorCoreProduct& product, const Tiling& tiling, std::string instruction, const Stmt& body) {
  return {product.sums.epilogue.stages,
          body,
          {{"instruction", std::move(instruction)},
           {"tile", fmt::format("{} x {} x {}", tiling.rows, tiling.columns, tiling.depth)},
           {"stages", std::to_string(tiling.stages)},
           {"parts of the depth", std::to_string(tiling.parts)},
           {product.left.name(), std::string(product.left.method())},
           {product.right.name(), std::string(product.right.method())}}};
}

/// TMA needs a tensor that has elements, and counts them in 32 bits.
Stmt within_tma_limits(const Contraction& sums, const Stmt& kernel, const RuleContext& context, Analyzer& analyzer) {
  std::vector<Stmt> steps;
  for (const Dimension* dimension : {&sums.rows, &sums.columns, &sums.depth, &sums.batch}) {
    const Expr fits = le(dimension->size, INT32_MAX);
    if (!analyzer.can_prove(fits))
      steps.emplace_back(Assert{fits, "a side of a matrix product may have at most 2^31 - 1 elements"});
  }
  const Expr has_terms = gt(sums.depth.size, 0);
  steps.push_back(analyzer.can_prove(has_terms)
                      ? kernel
                      : If{has_terms, kernel, run_epilogue(sums.epilogue, constant(sums.total, 0), context, analyzer)});
  return sequence(steps);
}

}  // namespace

Expr TensorCoreProduct::step_count(int64_t depth) const { return tiles_of(sums.depth.size, depth * parts); }

Expr TensorCoreProduct::depth_at(const VarMap<Expr>& batch_point, const Expr& step, int64_t depth) const {
  return (substitute(part, batch_point) * step_count(depth) + step) * depth;
}

VarMap<Expr> TensorCoreProduct::point(VarMap<Expr> batch_point, const Expr& row, const Expr& column) const {
  batch_point.merge(sums.rows.at(row));
  batch_point.merge(sums.columns.at(column));
  return batch_point;
}

std::optional<DenseMatrices> TensorCoreProduct::dense_result(Analyzer& analyzer) const {
  const std::vector<Store>& stores = sums.epilogue.map.stores;
  if (stores.size() != 1 || stores[0].buffer->type.is_bool()) return std::nullopt;
  return DenseMatrices::of({stores[0].buffer, stores[0].indices}, sums.batch, sums.rows, sums.columns, analyzer);
}

Stmt TensorCoreProduct::finish(const Expr& total, const VarMap<Expr>& batch_point, const Expr& row,
                               const Expr& column) const {
  return If{both(lt(row, sums.rows.size), lt(column, sums.columns.size)),
            sums.epilogue.at(point(batch_point, row, column), {cast(sums.epilogue.totals[0].type(), total)})};
}

Expr TileOrder::count(const Dimension& batch) const { return batch.size * down * across; }

TileOrder::Place TileOrder::at(const Expr& number, const Dimension& batch) const {
  const Expr own = batch.axes.empty() ? number : floor_mod(number, down * across);
  const int64_t band = as_int(across).value_or(INT64_MAX) <= kTilesInBand ? 1 : kTilesInBand;
  const Expr first = floor_div(own, across * band) * band;
  const Expr in_band = floor_mod(own, across * band);
  const bool is_even = band == 1 || as_int(down).value_or(1) % band == 0;
  const Expr height = is_even ? int64(band) : minimum(down - first, band);
  // This changes nothing, but shows lowering the ranges, which spares guards and wide arithmetic.
  const auto below = [](const Expr& index, const Expr& end) { return maximum(minimum(index, end - 1), 0); };
  return {batch.at(below(floor_div(number, down * across), batch.size)),
          below(first + floor_mod(in_band, height), down), below(floor_div(in_band, height), across)};
}

double cost_of_parts(const TensorCoreProduct& product, int64_t parts) {
  constexpr double kLaunch = 4000;
  constexpr double kSumsInCycle = 400;  // written and read again
  const Contraction& sums = product.sums;
  auto count = static_cast<double>(parts);
  for (const Dimension* dimension : {&sums.batch, &sums.rows, &sums.columns})
    count *= static_cast<double>(likely_size(dimension->size));
  return parts == 1 ? 0 : kLaunch + count / kSumsInCycle;
}

Verdict product_on_tensor_cores(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  const Target& target = context.target;
  if (target.kind != TargetKind::cuda || target.compute_capability() < 80)
    return Declined{"it needs CUDA, from sm_80 on"};
  std::variant<Contraction, Declined> found = as_contraction(stages, analyzer);
  if (auto* declined = std::get_if<Declined>(&found)) return std::move(*declined);
  auto& sums = std::get<Contraction>(found);
  const int64_t rows = likely_size(sums.rows.size);
  const int64_t columns = likely_size(sums.columns.size);
  if (std::min(rows, columns) < kFewestRows || likely_size(sums.depth.size) < kFewestTerms ||
      likely_size(sums.batch.size) == 0) {
    return Declined{
        fmt::format("{} x {} x {} is too small for tensor cores", sums.rows.size, sums.columns.size, sums.depth.size)};
  }
  if (sums.epilogue.map.stores.empty()) return Declined{"nothing needs its result"};
  const std::optional<DataType> accumulator = settle_types(sums, target.compute_capability());
  if (!accumulator) {
    return Declined{fmt::format("tensor cores cannot multiply {} by {} into {} exactly", sums.left.type(),
                                sums.right.type(), sums.total)};
  }
  const TensorCoreProduct product{sums,
                                  {name_of(sums.left), sums.left, sums, sums.rows, columns, analyzer},
                                  {name_of(sums.right), sums.right, sums, sums.columns, rows, analyzer},
                                  *accumulator};
  const auto prepared = [&](const Stmt& kernel) {
    return product.left.prepare(product.right.prepare(kernel, context, analyzer), context, analyzer);
  };
  const auto keeps_up = [](const MatrixOperand& operand, int64_t uses) {
    return operand.dense() || operand.is_copy() || uses >= kFewestUsesForOneLoader;
  };
  const bool suits_warpgroups = target.arch == "sm_90a" && rows >= kFewestRowsForWarpgroups &&
                                keeps_up(product.left, columns) && keeps_up(product.right, rows);
  if (const auto tiling = suits_warpgroups ? WarpgroupTiling::choose(product, context, analyzer) : std::nullopt) {
    const Stmt kernel = in_parts(product, tiling->parts, context, analyzer,
                                 [&](const TensorCoreProduct& each) { return tiling->kernel(each, target, analyzer); });
    Scheduled scheduled =
        described(product, *tiling, "wgmma", within_tma_limits(sums, prepared(kernel), context, analyzer));
    scheduled.facts.emplace_back("blocks in a cluster", tiling->shared == WarpgroupTiling::Shared::none ? "1" : "2");
    scheduled.facts.emplace_back("warpgroups", tiling->takes_turns ? "take turns" : "share a tile");
    return scheduled;
  }
  const WarpTiling tiling = WarpTiling::choose(product, context);
  const Stmt kernel = in_parts(product, tiling.parts, context, analyzer,
                               [&](const TensorCoreProduct& each) { return tiling.kernel(each); });
  return described(product, tiling, "mma.sync", prepared(kernel));
}

}  // namespace treadle
