// A map whose loads run along one axis (`across`) while its output runs along another (`along`). It is cut into tiles.
// A block fetches each such load for its whole tile, in the load's own order and still packed if it is packed. The
// user's expression then reads the copy in shared memory, so a decoder moves words and decodes after the transpose.
//
// Rows that start at any address still move as aligned vectors. Each row of the output is cut at its own multiples of a
// vector, so the tile has a margin of earlier loads. A fetch may take the vectors that cover its row of the tile.

#include <bit>
#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/gpu_map.h"

namespace treadle {
namespace {

/// Below this many bytes along the output, a warp's loads already fall into a few runs. Single bytes are too many
/// loads even so.
constexpr int64_t kShortestRun = 32;
constexpr size_t kMostTiledLoads = 8;
constexpr int kBankBytes = 4;
constexpr int64_t kUnrolledRounds = 8;

/// A load that runs across the output. It is the same element for `row_group` steps along, and `column_group` across.
struct CrossLoad {
  Expr load;
  int64_t row_group;
  int64_t column_group;
  int64_t lanes;    ///< of the widest load that is aligned
  bool is_guarded;  ///< a select may keep the map from making it, so it may lie outside its buffer
  bool is_covered;  ///< its rows start anywhere in a vector of `lanes`
};

/// A tile's place and size on one axis.
struct Side {
  Axis axis;
  Expr origin;
  int64_t size;
};

/// How many groups a run of `size` can meet, if it starts at a multiple of its size.
int64_t groups_in(int64_t size, int64_t group) {
  if (size % group == 0 || group % size == 0) return std::max<int64_t>(size / group, 1);
  return (size + group - 2) / group + 1;
}

/// The widest vector that the buffer's storage is aligned for.
int64_t most_lanes(const Buffer& buffer, const Target& target) {
  return std::max(std::min(buffer->alignment, target.vector_bytes) / buffer->type.bytes(), 1);
}

/// The widest vector of which every `index` that is a multiple of its lanes along `axis` is an aligned start.
int64_t aligned_lanes(const Buffer& buffer, const Expr& index, const Axis& axis, const Target& target,
                      Analyzer& analyzer) {
  const Expr start =
      substitute(index, {{axis.var, int64(0)}}) + (buffer->offset ? cast(kInt64, buffer->offset) : int64(0));
  return std::gcd(most_lanes(buffer, target), analyzer.known_factor(start));
}

/// Whether rows along `axis` that are not aligned can be cut at the buffer's own vectors, and are long enough to gain.
bool can_realign(const Buffer& buffer, const Expr& index, const Axis& axis, const FlatMap& map, const Target& target,
                 Analyzer& analyzer) {
  constexpr int64_t kFewestVectors = 8;
  const Pace pace = pace_of(index, axis, analyzer);
  const int64_t lanes = most_lanes(buffer, target);
  return pace.is_contiguous() && pace.group == 1 && !buffer->offset && !map.has_strides &&
         aligned_lanes(buffer, index, axis, target, analyzer) < lanes &&
         as_int(axis.extent).value_or(INT64_MAX) >= kFewestVectors * lanes;
}

/// For a power of two, which a product of sizes keeps even if one of them may have wrapped.
bool has_factor(const Expr& size, int64_t factor, Analyzer& analyzer) {
  if (const auto* widened = size.as<Cast>()) return has_factor(widened->value, factor, analyzer);
  const auto* product = size.as<Binary>();
  if (!product || product->op != BinaryOp::mul) return analyzer.known_factor(size) % factor == 0;
  return has_factor(product->a, factor, analyzer) || has_factor(product->b, factor, analyzer);
}

class TileBuilder {
 public:
  /// The output's rows are cut where its index is a multiple of `cut`.
  TileBuilder(const FlatMap& map, Side along, Side across, int64_t cut, Var thread, int64_t threads)
      : map_(map),
        along_(std::move(along)),
        across_(std::move(across)),
        cut_(cut),
        thread_(std::move(thread)),
        threads_(threads) {}

  /// Fetches the tile of `cross`, and has the map read it from there.
  void fetch(const CrossLoad& cross, Analyzer& analyzer) {
    const Load& load = *cross.load.as<Load>();
    const int64_t rows = groups_in(along_.size, cross.row_group) + cut_ - 1;
    const int64_t wanted = groups_in(across_.size, cross.column_group);
    const int64_t lanes = across_.size % cross.column_group == 0 ? std::gcd(cross.lanes, wanted) : 1;
    const int64_t columns = cross.is_covered ? wanted + lanes : wanted;
    const Expr first_row = floor_div(along_.origin, cross.row_group) - (cut_ - 1);
    const Expr first_column = floor_div(across_.origin, cross.column_group);
    const int64_t rounds = (rows * columns / lanes + threads_ - 1) / threads_;
    const auto index_at = [&](const Expr& row, const Expr& column) {
      return substitute(load.indices[0], {{along_.axis.var, row}, {across_.axis.var, column}});
    };
    // How far the tile's row starts into its first vector.
    const auto lead = [&](const Expr& row) {
      return cross.is_covered ? floor_mod(index_at(row, across_.origin), lanes) : int64(0);
    };

    // All of a thread's loads are under way before it uses any.
    const Buffer held = allocate(load.buffer, "_held", Scope::local, rounds * lanes);
    const Expr size = load.buffer->shape[0];
    const bool ends_whole = has_factor(size, lanes, analyzer);
    const Expr last = ends_whole ? size : floor_div(size, lanes) * lanes;
    const auto hold = [&](const Place& at, const Expr& exists, const Expr& index) {
      return Store{held, {at.own}, if_then_else(exists, Load{load.buffer, {index}}, constant(held->type, 0))};
    };
    const auto cover = [&](const Place& at, bool is_cut_short) -> Stmt {
      const Expr row = (first_row + at.row) * cross.row_group;
      const Expr start = floor_div(index_at(row, across_.origin), lanes) * lanes;
      const Expr index = start + at.column;
      Expr is_needed = both(at.is_in_tile, is_within(row, along_.axis));
      is_needed = both(is_needed, lt(across_.origin + at.first_column - lead(row), across_.axis.extent));
      if (cross.is_guarded) is_needed = both(is_needed, ge(start + at.first_column, 0));
      return is_cut_short ? If{both(is_needed, eq(start + at.first_column, last)), hold(at, lt(index, size), index)}
                          : Stmt(hold(at, both(is_needed, lt(start + at.first_column, last)), index));
    };
    fetches_.push_back(each_lane(rows, columns, lanes, [&](const Place& at) -> Stmt {
      if (cross.is_covered) return cover(at, false);
      const Expr row = (first_row + at.row) * cross.row_group;
      const Expr column = (first_column + at.column) * cross.column_group;
      const Expr index = index_at(row, column);
      Expr exists = both(at.is_in_tile, both(is_within(row, along_.axis), lt(column, across_.axis.extent)));
      if (cross.is_guarded) exists = both(exists, both(ge(index, 0), lt(index, size)));
      return hold(at, exists, index);
    }));
    // The buffer's last vector may be cut short.
    if (cross.is_covered && !ends_whole)
      fetches_.push_back(each_lane(rows, columns, lanes, [&](const Place& at) { return cover(at, true); }));

    // A pitch of one more bank spreads a column over all the banks.
    const int64_t pitch = columns + std::max(kBankBytes / held->type.bytes(), 1);
    const Buffer tile = allocate(load.buffer, "_tile", Scope::shared, rows * pitch);
    exchanges_.push_back(each_lane(rows, columns, lanes, [&](const Place& at) {
      return guarded(at.is_in_tile, Store{tile, {at.row * pitch + at.column}, Load{held, {at.own}}});
    }));
    const Expr row = floor_div(position_, cross.row_group) - first_row;
    const Expr column = floor_div(across_.axis.var, cross.column_group) - first_column + lead(position_);
    copies_[cross.load] = Load{tile, {row * pitch + column}};
  }

  /// The fetches, and then the stores in vectors of `lanes`.
  Stmt finish(int64_t lanes, int64_t unrolled_rounds) {
    const Stmt stores = rewrite(stores_at(map_, {}), [&](const Expr& expr) -> std::optional<Expr> {
      const auto copy = copies_.find(expr);
      if (copy != copies_.end()) return copy->second;
      // A tile is filled whole, so reading it needs no branch.
      const auto* choice = expr.as<Select>();
      if (!choice || !choice->is_lazy || !reads_only_tiles(choice->then) || !reads_only_tiles(choice->otherwise))
        return std::nullopt;
      return Select{choice->condition, choice->then, choice->otherwise};
    });
    const Stmt computation = each_lane(
        across_.size, along_.size, lanes,
        [&](const Place& at) -> Stmt {
          const Expr across = across_.origin + at.row;
          const Expr start =
              substitute(map_.stores[0].indices[0], {{across_.axis.var, across}, {along_.axis.var, along_.origin}});
          // One value in two forms: the first shows that it is within the tile, and the second that it is aligned.
          const Expr position = along_.origin + at.column - floor_mod(start, cut_);
          const Expr along = along_.origin + at.column - start + floor_div(start, cut_) * cut_;
          return If{both(at.is_in_tile, both(lt(across, across_.axis.extent), is_within(position, along_.axis))),
                    substitute(stores, {{across_.axis.var, across},
                                        {position_, position},
                                        {along_.axis.var, cut_ == 1 ? position : along}})};
        },
        unrolled_rounds);
    Stmt body = sequence({sequence(fetches_), sequence(exchanges_), computation});
    for (const Buffer& buffer : buffers_) body = Allocate{buffer, body};
    return body;
  }

 private:
  /// An element of a tile, and its place among those of the thread that handles it.
  struct Place {
    Expr row;
    Expr column;
    Expr first_column;  ///< of its vector
    Expr own;
    Expr is_in_tile;
  };

  bool reads_only_tiles(const Expr& value) const {
    const auto* load = value.as<Load>();
    return is_speculatable(value) || (load && std::ranges::find(buffers_, load->buffer) != buffers_.end());
  }

  Expr is_within(const Expr& position, const Axis& axis) const {
    return cut_ == 1 ? lt(position, axis.extent) : both(ge(position, 0), lt(position, axis.extent));
  }

  /// Deals the vectors of a tile out to the threads, in row-major order. By default all the rounds are unrolled.
  Stmt each_lane(int64_t rows, int64_t columns, int64_t lanes, FunctionRef<Stmt(const Place&)> action,
                 int64_t unrolled_rounds = 0) const {
    const int64_t rounds = (rows * columns / lanes + threads_ - 1) / threads_;
    const int64_t unrolled = std::gcd(rounds, unrolled_rounds);
    const Var pass("pass", kInt64);
    const Var step("step", kInt64);
    const Expr round = pass * unrolled + step;
    const Var lane("lane", kInt64);
    const int64_t vectors = rows * columns / lanes;
    const Expr vector = round * threads_ + thread_;
    const Expr first = floor_mod(vector, columns / lanes) * lanes;
    const Stmt body =
        action({floor_div(vector, columns / lanes), first + lane, first, round * lanes + lane, lt(vector, vectors)});
    const Stmt steps =
        For{step, int64(unrolled), For{lane, int64(lanes), body, LoopKind::vectorized}, LoopKind::unrolled};
    return For{pass, int64(rounds / unrolled), steps};
  }

  Buffer allocate(const Buffer& like, const char* suffix, Scope scope, int64_t size) {
    return buffers_.emplace_back(
        BufferInfo{.name = like->name + suffix, .type = like->type, .shape = {int64(size)}, .scope = scope});
  }

  const FlatMap& map_;
  Side along_;
  Side across_;
  int64_t cut_;
  Var position_{"position", kInt64};  // along, as the tiles are read
  Var thread_;
  int64_t threads_;
  std::unordered_map<Expr, Expr, ByStructure, ByStructure> copies_;
  std::vector<Buffer> buffers_;
  std::vector<Stmt> fetches_;
  std::vector<Stmt> exchanges_;
};

/// The loads that are contiguous on the axis that the first such load is, and that axis.
std::pair<size_t, std::vector<CrossLoad>> find_cross_loads(const FlatMap& map, const RuleContext& context,
                                                           Analyzer& analyzer) {
  const Target& target = context.target;
  std::optional<size_t> across;
  std::vector<CrossLoad> found;
  bool has_guards = false;
  walk(stores_at(map, {}), [&](const Select& choice) {
    has_guards |= choice.then.effect() != Effect::none || choice.otherwise.effect() != Effect::none;
  });
  if (has_guards && map.has_strides) return {};  // no bound on the index says whether such a load is safe
  for (const Expr& expr : loads_of(map)) {
    const Load& load = *expr.as<Load>();
    const Expr& index = load.indices[0];
    if (load.mask || index.effect() != Effect::none || found.size() == kMostTiledLoads) continue;
    const Pace along = pace_of(index, map.axes.back(), analyzer);
    if (!along.stride || along.is_still() || along.is_contiguous()) continue;
    const std::optional<size_t> axis = contiguous_axis(index, map, analyzer);
    if (!axis || (across && axis != across)) continue;
    across = axis;
    // Covering costs registers and arithmetic, which only loads of single bytes repay. Its vectors hold elements that
    // the map does not read, and so might write.
    const bool is_covered =
        can_realign(load.buffer, index, map.axes[*axis], map, target, analyzer) &&
        std::ranges::none_of(map.stores,
                             [&](const Store& store) { return store.buffer->data.same_as(load.buffer->data); }) &&
        load.buffer->type.bytes() <= context.choose("widest_covered", 1, {2});
    found.push_back({expr, along.group, pace_of(index, map.axes[*axis], analyzer).group,
                     is_covered ? most_lanes(load.buffer, target)
                                : aligned_lanes(load.buffer, index, map.axes[*axis], target, analyzer),
                     has_guards, is_covered});
  }
  return {across.value_or(0), found};
}

/// Sides of 64 give runs of whole cache lines both ways. From there the tile grows along the output until its loads are
/// enough to hide the latency of memory, and shrinks to fit the tensor, shared memory, and a small problem's share.
std::pair<int64_t, int64_t> choose_tile(const FlatMap& map, const Axis& across_axis,
                                        const std::vector<CrossLoad>& loads, int64_t lanes, int64_t cut,
                                        const Target& target) {
  constexpr int64_t kSide = 64;
  constexpr int64_t kShortestSide = 16;
  constexpr int64_t kLongSide = 512;
  constexpr int64_t kMostElements = 16384;
  constexpr int64_t kEnoughBytes = 8 << 10;
  constexpr int64_t kBlocksPerProcessor = 4;
  const int64_t most_bytes = std::min<int64_t>(target.max_shared_bytes / 2, 24 << 10);

  const auto longest = [&](const Axis& axis) {
    return static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(std::min(as_int(axis.extent).value_or(kMostElements), kMostElements))));
  };
  const int64_t longest_along = std::max(longest(map.axes.back()), lanes);
  // Rows that are not aligned share a sector with the next tile, or have a margin of loads, so they are made longer.
  // Narrow inputs need more columns.
  const bool has_long_margin = cut * kShortestSide > kSide && !loads[0].is_covered;
  const bool is_ragged = has_long_margin || (lanes == 1 && map.stores[0].buffer->type.bytes() < target.vector_bytes);
  const bool is_narrow = !is_ragged && loads[0].row_group == 1 && loads[0].load.type().bytes() < kBankBytes;
  int64_t along = std::min(is_ragged ? kSide * 2 : kSide, longest_along);
  int64_t across =
      std::min(kSide * kSide * (is_narrow ? 2 : 1) / along, as_int(across_axis.extent).value_or(kMostElements));
  const auto bytes = [&] {
    int64_t total = 0;
    for (const CrossLoad& cross : loads) {
      total += groups_in(along, cross.row_group) * groups_in(across, cross.column_group) * cross.load.type().bytes();
    }
    return total;
  };
  while (bytes() < kEnoughBytes && along < longest_along && along * across < kMostElements) along *= 2;
  while (bytes() > most_bytes && std::max(along, across) > kShortestSide) {
    if (along > across) {
      along /= 2;
    } else {
      across = (across + 1) / 2;
    }
  }
  if (const std::optional<int64_t> points = as_int(point_count(map.axes))) {
    while (*points < along * across * target.processors * kBlocksPerProcessor && along > kSide / 2) along /= 2;
  }
  // A block takes about as long for a sliver as for a whole tile, so a few long tiles share the axis evenly.
  if (const std::optional<int64_t> extent = as_int(across_axis.extent); extent && across >= kLongSide) {
    const int64_t count = std::max<int64_t>((*extent + across / 2) / across, 1);
    across = std::min((*extent + count * kShortestSide - 1) / (count * kShortestSide) * kShortestSide, *extent);
  }
  return {along, across};
}

}  // namespace

Stmt schedule_in_tiles(const FlatMap& map, const RuleContext& context, Analyzer& analyzer) {
  const Target& target = context.target;
  const Store& output = map.stores[0];
  const Axis& along = map.axes.back();
  const auto [position, loads] = find_cross_loads(map, context, analyzer);
  if (loads.empty()) return {};
  const Axis& across = map.axes[position];

  const bool writes_runs = pace_of(output.indices[0], along, analyzer).is_contiguous();
  const int64_t aligned = writes_runs ? aligned_lanes(output.buffer, output.indices[0], along, target, analyzer) : 1;
  const int bytes = output.buffer->type.bytes();
  const bool packs_bytes = loads[0].load.type().bytes() == 1 && aligned * bytes >= kBankBytes;
  if (as_int(along.extent).value_or(kShortestRun) * bytes < kShortestRun && !packs_bytes) return {};
  const bool realigns = can_realign(output.buffer, output.indices[0], along, map, target, analyzer) &&
                        std::ranges::all_of(loads, [](const CrossLoad& cross) { return cross.row_group == 1; });
  const int64_t cut = realigns ? context.choose("cut", most_lanes(output.buffer, target)) : 1;
  const int64_t widest = std::max(aligned, std::gcd(cut, most_lanes(output.buffer, target)));
  const auto [likely_along, likely_across] = choose_tile(map, across, loads, widest, cut, target);
  const int64_t along_size = context.choose("along", likely_along, around(likely_along));
  const int64_t across_size = context.choose("across", likely_across, around(likely_across));
  const int64_t most_points = most_unrolled_points(map);
  const int64_t lanes = std::gcd(useful_lanes(map, along, std::min(widest, most_points), analyzer), along_size);
  const int64_t threads = choose_threads(int64(along_size * across_size / lanes), context);

  // Blocks that run together are neighbours in the output, so that the lines they share are written whole.
  const Axis along_tiles{Var(along.var.name() + "_tile", kInt64), tiles_of(along.extent + (cut - 1), along_size)};
  const Axis across_tiles{Var(across.var.name() + "_tile", kInt64), tiles_of(across.extent, across_size)};
  std::vector<Axis> grid(map.axes.begin(), map.axes.end() - 1);
  grid.erase(grid.begin() + static_cast<ptrdiff_t>(position));
  grid.insert(grid.end(), {across_tiles, along_tiles});

  const Axis thread{Var("thread", kInt64), int64(threads)};
  TileBuilder builder(map, {along, along_tiles.var * along_size, along_size},
                      {across, across_tiles.var * across_size, across_size}, std::gcd(cut, along_size), thread.var,
                      threads);
  for (const CrossLoad& cross : loads) builder.fetch(cross, analyzer);
  const Axis block{Var("block", kInt64), point_count(grid)};
  Stmt body = builder.finish(
      lanes, context.choose("unroll", lanes < widest ? 1 : std::min(kUnrolledRounds, most_points / lanes),
                            powers_of_two(1, std::min(kUnrolledRounds, most_points / lanes))));
  for (const auto& [var, value] : point_at(grid, block.var)) body = Let{var, value, body};
  return on_gpu(block, thread, body);
}

}  // namespace treadle
