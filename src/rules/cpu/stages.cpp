// Transposing on a CPU. Memory is quick only in long runs, so a large tile is read along its input's contiguous axis,
// turned in registers a few rows at a time, and kept in the cache until its rows are written out.

#include "rules/cpu/stages.h"

#include <bit>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/cpu/vectors.h"

namespace treadle {
namespace {

constexpr int64_t kCacheLineBytes = 64;
/// Each takes its share of the cache, and of the time to compile.
constexpr size_t kMostStages = 4;

/// Which ways the loads under a node go.
struct Directions {
  bool along = false;
  bool across = false;
  bool is_irregular = false;  ///< a vector across would be computed a lane at a time
};

/// Works from the top down, since one stage's value may contain another's.
class StageReader : public Rewriter {
 public:
  explicit StageReader(const std::vector<StagedTile>& stages) : stages_(stages) {}

 private:
  Expr rewrite(const Expr& expr) override {
    const auto stage =
        std::ranges::find_if(stages_, [&](const StagedTile& each) { return identical(each.value(), expr); });
    return stage == stages_.end() ? rewrite_children(expr) : stage->load();
  }

  const std::vector<StagedTile>& stages_;
};

}  // namespace

bool runs_across(const Expr& load, const Axis& row, const Axis& across, Analyzer& analyzer) {
  const Expr& index = load.as<Load>()->indices[0];
  const Pace along = pace_of(index, row, analyzer);
  return !along.is_still() && !along.is_contiguous() && pace_of(index, across, analyzer).is_contiguous();
}

std::vector<Expr> transposed_parts(const Map& map, const Axis& row, const Axis& across, Analyzer& analyzer) {
  std::unordered_map<const void*, Directions> directions;
  walk(stores_at(map, {}), [&](const Expr& expr) {
    Directions own;
    for_each_operand(expr, [&](const Expr& operand) {
      own.along |= directions[operand.address()].along;
      own.across |= directions[operand.address()].across;
      own.is_irregular |= directions[operand.address()].is_irregular;
    });
    if (const auto* load = expr.as<Load>()) {
      own.across |= runs_across(expr, row, across, analyzer);
      own.along |= pace_of(load->indices[0], row, analyzer).is_contiguous() && uses(load->indices[0], across.var);
      const Pace pace = pace_of(load->indices[0], across, analyzer);
      own.is_irregular |= !pace.is_still() && !pace.is_contiguous();
    }
    own.is_irregular |= is_divided_by_variable(expr, across);
    directions[expr.address()] = own;
  });

  std::vector<Expr> parts;
  std::unordered_set<Expr, ByStructure, ByStructure> seen;
  std::vector<Expr> pending;
  for (const Store& store : map.stores) pending.push_back(store.value);
  while (!pending.empty() && parts.size() < kMostStages) {
    const Expr expr = pending.back();
    pending.pop_back();
    const Directions own = directions[expr.address()];
    if (!own.across || !seen.insert(expr).second) continue;
    if (!own.along && !own.is_irregular && !is_true(lt(across.extent, block_lanes(expr.type())))) {
      parts.push_back(expr);
    } else if (const auto* choice = expr.as<Select>(); choice && choice->is_lazy) {
      pending.push_back(choice->condition);
    } else {
      for_each_operand(expr, [&](const Expr& operand) { pending.push_back(operand); });
    }
  }
  return parts;
}

Range Side::range() const { return {first, minimum(axis.extent - first, length)}; }

StagedTile::StagedTile(Expr value, Side along, Side across)
    : value_(std::move(value)), along_(std::move(along)), across_(std::move(across)) {
  const int64_t bytes = value_.type().bytes();
  const int64_t blocks = (along_.length * bytes + kBlockBytes - 1) / kBlockBytes;
  // With an odd number of lines from one row to the next, the rows spread over all the cache's sets.
  const int64_t lines = (blocks * kBlockBytes + kCacheLineBytes - 1) / kCacheLineBytes;
  pitch_ = (lines == 1 ? blocks * kBlockBytes : (lines | 1) * kCacheLineBytes) / bytes;
  tile_ =
      Buffer({.name = "tile", .type = value_.type(), .shape = {int64(across_.length * pitch_)}, .scope = Scope::local});
}

Expr StagedTile::place() const {
  return (across_.axis.var - across_.first) * pitch_ + (along_.axis.var - along_.first);
}

Expr StagedTile::load() const { return Load{tile_, {place()}}; }

Stmt StagedTile::fill_before(const Stmt& body, int vector_bytes, Analyzer& analyzer) const {
  const Var& along = along_.axis.var;
  const Var& across = across_.axis.var;
  const int height = block_lanes(value_.type());
  const int64_t widest = vector_bytes / value_.type().bytes();
  const int lanes = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(across_.length, height, widest)));

  // Past the end of the axis, its last point is computed again.
  const bool ends_evenly = analyzer.known_factor(along_.axis.extent) % height == 0;
  const auto value_at = [&](const Expr& point) {
    return substitute(value_, {{along, ends_evenly ? point : minimum(point, along_.axis.extent - 1)}});
  };
  std::vector<Expr> values;
  values.reserve(height);
  for (int row = 0; row < height; ++row) values.push_back(value_at(along + row));
  const Stmt vectors = interleave(across, lanes, values, [&](const Expr& piece, int position) -> Stmt {
    return Store{tile_, {Ramp{place() + position / height * pitch_, int64(1), height}}, piece};
  });
  const Stmt one_point = loop_over(along, {along, int64(height)}, Store{tile_, {place()}, value_at(along)});
  const Stmt step = without_masks(vectors, loop_over(across, {across, int64(lanes)}, one_point), analyzer);

  const auto [first, count] = across_.range();
  const Expr left = floor_mod(count, lanes);
  const Stmt strip = sequence({in_steps(across, lanes, first, floor_div(count, lanes), step),
                               loop_over(across, {first + count - left, left}, one_point)});
  const Stmt fill = in_steps(along, height, along_.first, tiles_of(along_.range().extent, height), strip);
  return Allocate{tile_, sequence({fill, body})};
}

Expr with_stages(const Expr& value, const std::vector<StagedTile>& stages) { return StageReader(stages)(value); }

}  // namespace treadle
