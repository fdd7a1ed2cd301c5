// A map whose loads run along one axis (`across`) while its output runs along another (`along`). It is cut into tiles.
// Each such load is fetched for the whole tile in its own order, still packed if it is packed, and the user's
// expression then reads the copy.
//
// A tile is a thread's, and is held in registers, if both sides can use whole vectors. Otherwise it is a block's, in
// shared memory.

#include <bit>
#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/gpu_map.h"

namespace treadle {
namespace {

/// Below this many bytes along the output, a warp's loads already fall into a few runs.
constexpr int64_t kShortestRun = 32;
constexpr size_t kMostTiledLoads = 8;

/// A load that runs across the output. It is the same element for `row_group` steps along, and `column_group` across.
struct CrossLoad {
  Expr load;
  int64_t row_group;
  int64_t column_group;
  int64_t lanes;  ///< of the widest load that is aligned
};

/// A tile's place and size on one axis.
struct Side {
  Axis axis;
  Expr origin;
  int64_t size;

  /// How many groups of the axis the tile can meet.
  int64_t groups(int64_t group) const {
    if (size % group == 0 || group % size == 0) return std::max<int64_t>(size / group, 1);
    return (size + group - 2) / group + 1;
  }
};

/// The threads that share a tile.
struct Team {
  Expr member;
  int64_t size;
};

/// The widest vector of which every `index` that is a multiple of its lanes along `axis` is an aligned start.
int64_t aligned_lanes(const Buffer& buffer, const Expr& index, const Axis& axis, const Target& target,
                      Analyzer& analyzer) {
  const Expr start =
      substitute(index, {{axis.var, int64(0)}}) + (buffer->offset ? cast(kInt64, buffer->offset) : int64(0));
  const int bytes = buffer->type.bytes();
  const int64_t most = std::max(std::min(buffer->alignment, target.vector_bytes) / bytes, 1);
  return std::gcd(most, analyzer.known_factor(start));
}

/// The loads that a select guards. They may lie outside their buffers where the map does not make them.
std::unordered_set<Expr, ByStructure, ByStructure> guarded_loads(const Map& map) {
  class Finder : public Visitor {
   public:
    std::vector<Expr> sides;

   private:
    void visit(const Expr& expr) override {
      if (const auto* choice = expr.as<Select>()) sides.insert(sides.end(), {choice->then, choice->otherwise});
      visit_children(expr);
    }
  };
  Finder finder;
  finder(stores_at(map, {}));
  std::unordered_set<Expr, ByStructure, ByStructure> found;
  walk(Expr(Call{kVoid, Intrinsic::stack_make_shape, finder.sides}), [&](const Expr& expr) {
    if (expr.as<Load>()) found.insert(expr);
  });
  return found;
}

class TileBuilder {
 public:
  TileBuilder(const FlatMap& map, const Side& along, const Side& across, const Team& team)
      : map_(map), along_(along), across_(across), team_(team), guarded_(guarded_loads(map)) {}

  /// Fetches the tile of `cross`, and has the map read it from there.
  void fetch(const CrossLoad& cross, int64_t padding) {
    const Load& load = *cross.load.as<Load>();
    const int64_t rows = along_.groups(cross.row_group);
    const int64_t columns = across_.groups(cross.column_group);
    const int64_t lanes = across_.size % cross.column_group == 0 ? std::gcd(cross.lanes, columns) : 1;
    const Expr first_row = floor_div(along_.origin, cross.row_group);
    const Expr first_column = floor_div(across_.origin, cross.column_group);
    const int64_t rounds = (rows * columns / lanes + team_.size - 1) / team_.size;

    // All of a thread's loads are under way before it uses any.
    const Buffer held = allocate(load.buffer, "_held", Scope::local, rounds * lanes);
    fetches_.push_back(each_lane(rows, columns, lanes, [&](const Place& at) -> Stmt {
      const Expr row = (first_row + at.row) * cross.row_group;
      const Expr column = (first_column + at.column) * cross.column_group;
      const Expr index = substitute(load.indices[0], {{along_.axis.var, row}, {across_.axis.var, column}});
      Expr exists = both(at.is_in_tile, both(lt(row, along_.axis.extent), lt(column, across_.axis.extent)));
      if (guarded_.contains(cross.load)) exists = both(exists, both(ge(index, 0), lt(index, load.buffer->shape[0])));
      return Store{held, {at.own}, if_then_else(exists, Load{load.buffer, {index}}, constant(held->type, 0))};
    }));

    Buffer tile = held;
    int64_t pitch = columns;
    if (team_.size > 1) {
      pitch += padding;
      tile = allocate(load.buffer, "_tile", Scope::shared, rows * pitch);
      exchanges_.push_back(each_lane(rows, columns, lanes, [&](const Place& at) {
        return guarded(at.is_in_tile, Store{tile, {at.row * pitch + at.column}, Load{held, {at.own}}});
      }));
    }
    const Expr row = floor_div(along_.axis.var, cross.row_group) - first_row;
    const Expr column = floor_div(across_.axis.var, cross.column_group) - first_column;
    copies_[cross.load] = Load{tile, {row * pitch + column}};
  }

  /// The fetches, and then the stores in vectors of `lanes`.
  Stmt finish(int64_t lanes) {
    const Stmt stores = rewrite(stores_at(map_, {}), [&](const Expr& expr) -> std::optional<Expr> {
      const auto copy = copies_.find(expr);
      return copy == copies_.end() ? std::nullopt : std::optional(copy->second);
    });
    const Stmt computation = each_lane(across_.size, along_.size, lanes, [&](const Place& at) -> Stmt {
      const Expr across = across_.origin + at.row;
      const Expr along = along_.origin + at.column;
      return If{both(at.is_in_tile, both(lt(across, across_.axis.extent), lt(along, along_.axis.extent))),
                substitute(stores, {{across_.axis.var, across}, {along_.axis.var, along}})};
    });
    Stmt body = sequence({sequence(fetches_), sequence(exchanges_), computation});
    for (const Buffer& buffer : buffers_) body = Allocate{buffer, body};
    return body;
  }

 private:
  /// An element of a tile, and its place among those of the thread that handles it.
  struct Place {
    Expr row;
    Expr column;
    Expr own;
    Expr is_in_tile;
  };

  /// Deals the vectors of a tile out to the team, in row-major order.
  Stmt each_lane(int64_t rows, int64_t columns, int64_t lanes, FunctionRef<Stmt(const Place&)> action) const {
    const Var round("round", kInt64);
    const Var lane("lane", kInt64);
    const int64_t vectors = rows * columns / lanes;
    const Expr vector = round * team_.size + team_.member;
    const Stmt body = action({floor_div(vector, columns / lanes), floor_mod(vector, columns / lanes) * lanes + lane,
                              round * lanes + lane, lt(vector, vectors)});
    return For{round, tiles_of(int64(vectors), team_.size), For{lane, int64(lanes), body, LoopKind::vectorized},
               LoopKind::unrolled};
  }

  Buffer allocate(const Buffer& like, const char* suffix, Scope scope, int64_t size) {
    return buffers_.emplace_back(
        BufferInfo{.name = like->name + suffix, .type = like->type, .shape = {int64(size)}, .scope = scope});
  }

  const FlatMap& map_;
  Side along_;
  Side across_;
  Team team_;
  std::unordered_set<Expr, ByStructure, ByStructure> guarded_;
  std::unordered_map<Expr, Expr, ByStructure, ByStructure> copies_;
  std::vector<Buffer> buffers_;
  std::vector<Stmt> fetches_;
  std::vector<Stmt> exchanges_;
};

/// The loads that are contiguous on the axis that the first such load is, and that axis.
std::pair<size_t, std::vector<CrossLoad>> find_cross_loads(const FlatMap& map, const Target& target,
                                                           Analyzer& analyzer) {
  std::optional<size_t> across;
  std::vector<CrossLoad> found;
  for (const Expr& expr : loads_of(map)) {
    const Load& load = *expr.as<Load>();
    const Expr& index = load.indices[0];
    if (load.mask || index.effect() != Effect::none || found.size() == kMostTiledLoads) continue;
    const Pace along = pace_of(index, map.axes.back(), analyzer);
    if (!along.stride || along.is_still() || along.is_contiguous()) continue;
    const std::optional<size_t> axis = contiguous_axis(index, map, analyzer);
    if (!axis || (across && axis != across)) continue;
    across = axis;
    found.push_back({expr, along.group, pace_of(index, map.axes[*axis], analyzer).group,
                     aligned_lanes(load.buffer, index, map.axes[*axis], target, analyzer)});
  }
  return {across.value_or(0), found};
}

}  // namespace

Stmt schedule_in_tiles(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  const Store& output = map.stores[0];
  const Axis& along = map.axes.back();
  const int bytes = output.buffer->type.bytes();
  if (as_int(along.extent).value_or(kShortestRun) * bytes < kShortestRun) return {};
  auto [position, loads] = find_cross_loads(map, context.target, analyzer);
  if (loads.empty()) return {};
  const Axis& across = map.axes[position];

  const int64_t lanes =
      context.choose("lanes", aligned_lanes(output.buffer, output.indices[0], along, context.target, analyzer));
  const bool in_registers = context.choose("mode", 2) == 1;
  const int64_t along_size = context.choose("along", 64);
  const int64_t across_size = context.choose("across", 64);
  const Var block("block", kInt64);
  const Var thread("thread", kInt64);

  std::vector<Axis> grid(map.axes.begin(), map.axes.end() - 1);
  grid.erase(grid.begin() + static_cast<ptrdiff_t>(position));
  const Axis along_tiles{Var("tile", kInt64), tiles_of(along.extent, along_size)};
  const Axis across_tiles{Var("tile", kInt64), tiles_of(across.extent, across_size)};
  if (context.choose("order", 1) == 1) {
    grid.insert(grid.end(), {across_tiles, along_tiles});
  } else {
    grid.insert(grid.end(), {along_tiles, across_tiles});
  }

  Side along_side{along, along_tiles.var * along_size, along_size};
  Side across_side{across, across_tiles.var * across_size, across_size};
  Team team{thread, context.choose("threads", kMostThreads)};
  int64_t threads = team.size;
  if (in_registers) {
    const int64_t depth = context.choose("depth", loads[0].lanes);
    const int64_t per_row = along_size / lanes;
    const int64_t in_warp = std::min(per_row, context.choose("warp_along", 8));
    threads = per_row * (across_size / depth);
    const int64_t per_column = across_size / depth;
    along_side = {
        along,
        along_side.origin + (floor_div(thread, in_warp * per_column) * in_warp + floor_mod(thread, in_warp)) * lanes,
        lanes};
    across_side = {across, across_side.origin + floor_mod(floor_div(thread, in_warp), per_column) * depth, depth};
    team = {int64(0), 1};
    for (CrossLoad& cross : loads) {
      if (lanes % cross.row_group != 0 && cross.row_group % lanes != 0) cross.row_group = 1;
      if (depth % cross.column_group != 0 && cross.column_group % depth != 0) cross.column_group = 1;
    }
  }
  TileBuilder builder(map, along_side, across_side, team);
  for (const CrossLoad& cross : loads)
    builder.fetch(cross, context.choose("padding", std::max(4 / cross.load.type().bytes(), 1)));
  const Stmt body = substitute(builder.finish(lanes), point_at(grid, block));
  return For{block, point_count(grid), For{thread, int64(threads), body, LoopKind::thread, ThreadAxis::thread_x},
             LoopKind::thread, ThreadAxis::block_x};
}

}  // namespace treadle
