// Decides whether a contraction has few rows, and whether tensor cores can multiply its operands exactly.

#include <numeric>

#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/few_rows/fetch.h"
#include "rules/few_rows/pairs.h"
#include "rules/few_rows/product.h"
#include "rules/partial_sums.h"
#include "rules/rules.h"

namespace treadle {
namespace {

/// Beyond these, the rule for large products is quicker. It can copy plain weights, but is slow to decode any.
constexpr int64_t kMostRowsIfPlain = 32;
constexpr int64_t kMostRows = 128;
/// Those of a block, if their count is known only at the call.
constexpr int64_t kLikelyRows = 16;
constexpr int64_t kFewestColumns = 32;
constexpr int64_t kLeastDepth = 128;
/// Of an operand's expression as a tree. A thread has hundreds of copies of it.
constexpr int64_t kMostNodes = 256;
constexpr double kLeastBytesOfWeight = 0.25;
constexpr int64_t kLongestPackedGroup = 64;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kLongestScaleGroup = 256;

int64_t size_or(const Expr& size, int64_t unknown) { return as_int(size).value_or(unknown); }

bool is_short_and_scalar(const Expr& expr, int64_t& nodes) {
  bool fits = ++nodes <= kMostNodes && expr.type().is_scalar();
  for_each_operand(expr, [&](const Expr& operand) { fits = fits && is_short_and_scalar(operand, nodes); });
  return fits;
}

/// Whether the weights come from integers or 8-bit floats, or are worked out in a type that tensor cores do not take.
bool needs_decoding(const Expr& weight) {
  bool found = weight.type().bits > 16 && !weight.as<Load>();
  walk(weight, [&](const Load& load) { found |= !load.buffer->type.is_float() || load.buffer->type.bits < 16; });
  return found;
}

/// The rows are the shorter side. One of unknown length is taken to be shorter than any but a short one.
Contraction with_fewer_rows(Contraction sums) {
  if (size_or(sums.columns.size, kMostRows + 1) < size_or(sums.rows.size, kMostRows + 1)) {
    std::swap(sums.rows, sums.columns);
    std::swap(sums.left, sums.right);
  }
  return sums;
}

/// Variables for a group of `length` along the depth, and for a member of it.
std::pair<Var, Var> in_groups(const Axis& depth, int64_t length, Analyzer& analyzer) {
  const Var group("group", kInt64);
  const Var member("member", kInt64);
  analyzer.bind_range(group, tiles_of(depth.extent, length));
  analyzer.bind_range(member, int64(length));
  return {group, member};
}

/// The length of the groups along the depth throughout which `value` is the same, or 0 if an `mma` spans several.
int64_t group_of(const Expr& value, const Axis& depth, Analyzer& analyzer) {
  for (int64_t length = kLongestScaleGroup; length >= FewRows::kTileDepth; length /= 2) {
    const auto [group, member] = in_groups(depth, length, analyzer);
    if (!uses(value_at(value, {{depth.var, group * length + member}}, analyzer), member)) return length;
  }
  return 0;
}

/// Finds a type that holds both operands, if need be once a float32 factor has been taken out of the weights.
bool settle_types(FewRows& product, Analyzer& analyzer) {
  for (const DataType type : {kFloat16, kBFloat16}) {
    const Pairing pairing(type, analyzer);
    if (!pairing.holds(product.activation)) continue;
    product.type = type;
    if (pairing.holds(product.weight)) return true;
    const auto* scaled = product.weight.as<Binary>();
    if (!scaled || scaled->op != BinaryOp::mul || product.weight.type() != kFloat32) continue;
    for (const auto& [weight, scale] : {std::pair(scaled->a, scaled->b), std::pair(scaled->b, scaled->a)}) {
      product.scale_group = pairing.holds(weight) ? group_of(scale, product.depth, analyzer) : 0;
      if (product.scale_group == 0) continue;
      product.weight = weight;
      product.scale = scale;
      return true;
    }
  }
  return false;
}

/// How an index moves along the depth, and how many elements a group of steps reads. That is more than one where the
/// weights of a group are interleaved or straddle words.
std::pair<Pace, int64_t> pace_in_groups(const Expr& index, const Axis& depth, Analyzer& analyzer) {
  if (const Pace pace = pace_of(index, depth, analyzer); pace.stride) return {pace, 1};
  for (int64_t length = 4; length <= kLongestPackedGroup; length *= 2) {
    const auto [group, member] = in_groups(depth, length, analyzer);
    const Expr grouped = analyzer.simplify(substitute(index, {{depth.var, group * length + member}}));
    const std::optional<Linear> linear = analyzer.linear_in(grouped, group);
    if (!linear || uses(linear->stride, member)) continue;
    std::unordered_set<Expr, ByStructure, ByStructure> elements;
    for (int64_t i = 0; i < length; ++i) elements.insert(value_at(linear->base, {{member, int64(i)}}, analyzer));
    return {{length, linear->stride}, std::ssize(elements)};
  }
  return {};
}

Packing packing_of(const FewRows& product, Analyzer& analyzer) {
  Packing largest;
  walk(product.weight, [&](const Load& load) {
    const std::vector<Expr> strides = strides_of(load.buffer);
    Expr index = int64(0);
    for (size_t axis = 0; axis < strides.size(); ++axis) index = index + load.indices[axis] * strides[axis];
    index = analyzer.simplify(index);
    const auto [deep, elements] = pace_in_groups(index, product.depth, analyzer);
    const Pace wide = pace_of(index, product.column, analyzer);
    if (!deep.stride || !wide.stride || deep.is_still() || wide.is_still()) return;
    const int64_t bytes = load.buffer->type.bytes();
    const int64_t stride_factor = analyzer.known_factor((wide.is_contiguous() ? deep : wide).stride);
    const Packing packing{.bytes = bytes,
                          .elements = elements,
                          .along_depth = deep.group,
                          .along_columns = wide.group,
                          .has_adjacent_columns = wide.is_contiguous(),
                          .vector_bytes = bytes * std::gcd(std::max<int64_t>(kVectorBytes / bytes, 1), stride_factor)};
    if (packing.bytes_per_weight() > largest.bytes_per_weight()) largest = packing;
  });
  return largest;
}

/// With each dimension as one axis, and with types that are yet to be settled. `point` gets what the old axes are.
FewRows merged(const Contraction& sums, VarMap<Expr>& point, Analyzer& analyzer) {
  const auto axis_for = [&](std::string name, const Dimension& dimension) {
    Axis axis{Var(std::move(name), kInt64), dimension.size};
    analyzer.bind_range(axis.var, axis.extent);
    point.merge(dimension.at(axis.var));
    return axis;
  };
  FewRows product{axis_for("batch", sums.batch), axis_for("row", sums.rows), axis_for("column", sums.columns),
                  axis_for("depth", sums.depth)};
  product.activation = value_at(sums.left, point, analyzer);
  product.weight = value_at(sums.right, point, analyzer);
  product.total = sums.epilogue.totals.front();
  product.epilogue = sums.epilogue.at(point, {product.total});
  return product;
}

Stmt kernels_for(const Contraction& sums, const FewRowsTiling& tiling, const RuleContext& context, Analyzer& analyzer) {
  const auto kernel = [&](const Contraction& each, const Expr& part) {
    VarMap<Expr> point;
    FewRows product = merged(with_fewer_rows(each), point, analyzer);
    settle_types(product, analyzer);
    return few_rows_kernel(product, tiling, substitute(part, point), analyzer);
  };
  return sum_in_parts(sums, tiling.is_cluster ? 1 : tiling.parts, kFloat32, context, analyzer, kernel);
}

std::vector<std::pair<std::string, std::string>> facts_of(const FewRows& product, const Packing& packing,
                                                          const FewRowsTiling& tiling) {
  return {{"instruction", fmt::format("mma.sync on {}", product.type)},
          {"tile", fmt::format("{} x {} x {}", tiling.rows, tiling.columns(), tiling.depth())},
          {"weights", fmt::format("{:.3g} bits each, stored along the {}{}", 8 * packing.bytes_per_weight(),
                                  packing.has_adjacent_columns ? "columns" : "depth",
                                  product.scale ? ", scaled after each group is summed" : "")},
          {"warps", fmt::format("{} along the columns, {} along the depth", tiling.team_warps, tiling.teams)},
          {"parts of the depth", fmt::format("{}{}", tiling.parts, tiling.is_cluster ? ", as a cluster" : "")}};
}

}  // namespace

Verdict few_rows(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  if (context.target.kind != TargetKind::cuda || context.target.compute_capability() < 80) {
    return Declined{"it needs CUDA, from sm_80 on"};
  }
  const std::variant<Contraction, Declined> found = as_contraction(stages, analyzer);
  if (const auto* declined = std::get_if<Declined>(&found)) return *declined;
  const Contraction sums = with_fewer_rows(std::get<Contraction>(found));

  const bool is_plain = sums.right.as<Load>() && sums.right.type() == sums.left.type();
  const int64_t rows = size_or(sums.rows.size, kLikelyRows);
  const int64_t usual_rows = needs_decoding(sums.right) ? kMostRows : kMostRowsIfPlain;
  // Near the limit, either rule may be the faster.
  const bool is_near = as_int(sums.rows.size) && rows > usual_rows / 4 && rows <= 2 * usual_rows;
  const int64_t most_rows = context.choose(
      "most_rows", usual_rows, is_near ? std::vector{usual_rows / 4, 2 * usual_rows} : std::vector<int64_t>());
  if (rows == 0 || rows > most_rows) return Declined{fmt::format("it has {} rows, not 1 to {}", rows, most_rows)};
  if (is_plain && !as_int(sums.rows.size) && !(as_int(sums.columns.size) && as_int(sums.depth.size))) {
    return Declined{"its sizes do not say which operand is the large one"};
  }
  if (size_or(sums.columns.size, kFewestColumns) < kFewestColumns ||
      size_or(sums.depth.size, kLeastDepth) < kLeastDepth) {
    return Declined{fmt::format("its weights are only {} x {}, and it needs {} x {}", sums.columns.size,
                                sums.depth.size, kFewestColumns, kLeastDepth)};
  }
  if (sums.epilogue.map.stores.empty()) return Declined{"nothing needs its result"};
  if (!sums.total.is_float() || sums.total.bits > 32 || sums.total.bits < 16) {
    return Declined{fmt::format("it is summed in {}, not in a float of 16 or 32 bits", sums.total)};
  }
  for (const Expr& operand : {sums.left, sums.right}) {
    if (int64_t nodes = 0; !is_short_and_scalar(operand, nodes)) {
      return Declined{"the expression of an operand is too long, or has vectors in it"};
    }
  }
  VarMap<Expr> point;
  FewRows product = merged(sums, point, analyzer);
  if (!settle_types(product, analyzer)) {
    return Declined{fmt::format("it multiplies {} by {}, and neither float16 nor bfloat16 is known to hold both",
                                sums.left.type(), sums.right.type())};
  }
  const Packing packing = packing_of(product, analyzer);
  if (packing.bytes_per_weight() < kLeastBytesOfWeight || packing.along_columns > FewRows::kTileColumns) {
    return Declined{"its weights do not lie in memory in a regular pattern, with at least 2 bits each"};
  }
  if (rows == 1 && packing.bytes_per_weight() >= 2) return Declined{"one row of plain weights needs no tensor cores"};

  const std::optional<FewRowsTiling> tiling = FewRowsTiling::choose(product, packing, rows, context);
  if (!tiling) return Declined{"no tile of it fits in a block of this GPU"};
  Scheduled scheduled{sums.epilogue.stages, kernels_for(std::get<Contraction>(found), *tiling, context, analyzer),
                      facts_of(product, packing, *tiling)};
  if (as_int(sums.rows.size)) return scheduled;

  // The call chooses. This kernel is right for any number of rows, but reads the weights again for each block of them.
  const Verdict large = product_on_tensor_cores(stages, context.within("many_rows"), analyzer);
  if (const auto* other = std::get_if<Scheduled>(&large)) {
    const int64_t limit = most_rows / 2;
    scheduled.body = If{le(sums.rows.size, limit), scheduled.body, other->body};
    scheduled.facts.emplace_back(fmt::format("over {} rows", limit), "as a product on tensor cores");
  }
  return scheduled;
}

}  // namespace treadle
