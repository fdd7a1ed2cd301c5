// Contractions by threads, in the total's own arithmetic. A block has a tile of the result, and each thread keeps a
// patch of it in registers. Each level of memory is double-buffered, so a step has one barrier and no load is awaited:
//
//   for step:
//     for k in the tile's depth:
//       if it is the last:
//         stash the operands' next tiles in shared memory
//         fetch those after them into registers          # the user's expressions, gathers and all
//         cta_sync()
//       read the thread's rows and columns of k + 1
//       totals += rows of k x columns of k

#include <algorithm>
#include <numeric>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/partial_sums.h"
#include "rules/rules.h"
#include "rules/thread_tiling.h"

namespace treadle {
namespace {

/// With fewer rows, columns or terms, tiles would be mostly padding.
constexpr int64_t kShortestSide = 4;
constexpr int64_t kBankRowBytes = 128;
constexpr int64_t kDeepestSlab = 8;

Stmt loop(const char* name, int64_t extent, LoopKind kind, FunctionRef<Stmt(const Expr&)> body) {
  const Var var(name, kInt64);
  return For{var, int64(extent), body(var), kind};
}

Stmt unrolled(const char* name, int64_t extent, FunctionRef<Stmt(const Expr&)> body) {
  return loop(name, extent, LoopKind::unrolled, body);
}

/// `body(vector, lane)` for `count` elements in vectors of `lanes`.
Stmt in_vectors(int64_t count, int64_t lanes, FunctionRef<Stmt(const Expr&, const Expr&)> body) {
  return unrolled("vector", count / lanes, [&](const Expr& vector) {
    return loop("lane", lanes, LoopKind::vectorized, [&](const Expr& lane) { return body(vector, lane); });
  });
}

Buffer array(std::string name, DataType type, int64_t size, Scope scope = Scope::local) {
  return Buffer({.name = std::move(name), .type = type, .shape = {int64(size)}, .scope = scope});
}

/// A dimension, counted in vectors that each lie within its last axis. One test then covers all of a vector's lanes.
struct Vectors {
  std::vector<Axis> axes;
  int64_t lanes = 1;

  Vectors(const Dimension& dimension, int64_t most_lanes, Analyzer& analyzer) : axes(dimension.axes) {
    if (axes.empty()) return;
    lanes = std::gcd(most_lanes, analyzer.known_factor(axes.back().extent));
    axes.back().extent = analyzer.simplify(floor_div(axes.back().extent, lanes));
  }

  Expr count() const { return point_count(axes); }

  VarMap<Expr> at(const Expr& vector, const Expr& lane) const {
    VarMap<Expr> point = point_at(axes, vector);
    if (!axes.empty()) point[axes.back().var] = point[axes.back().var] * lanes + (lanes > 1 ? lane : int64(0));
    return point;
  }
};

VarMap<Expr> joined(VarMap<Expr> point, VarMap<Expr> more) {
  point.merge(more);
  return point;
}

/// The bytes of the buffers that `value` reads in order as the last axis of `dimension` moves.
int64_t bytes_in_order(const Expr& value, const Dimension& dimension, Analyzer& analyzer) {
  constexpr int64_t kLikelyElements = 1 << 24;
  int64_t bytes = 0;
  walk(value, [&](const Load& load) {
    const std::vector<Expr> strides = strides_of(load.buffer);
    Expr index = int64(0);
    for (size_t axis = 0; axis < strides.size(); ++axis)
      index = index + cast(kInt64, load.indices[axis]) * strides[axis];
    if (index.effect() != Effect::none) index = cast(kInt64, load.indices.back());  // of a row that was looked up
    if (!pace_of(index, dimension.axes.back(), analyzer).is_contiguous()) return;
    bytes += as_int(element_count(load.buffer->shape)).value_or(kLikelyElements) * load.buffer->type.bytes();
  });
  return bytes;
}

/// Whether the lanes of a vector along `axis` may take different sides of a select.
bool branches_on(const Expr& value, const Axis& axis) {
  bool found = false;
  walk(value, [&](const Select& choice) { found |= choice.is_lazy && uses(choice.condition, axis.var); });
  return found;
}

/// One operand's way from memory to the registers that are multiplied.
class Stream {
 public:
  /// A thread reads `place`th of the runs of elements that lie side by side in the tile, and then goes on by as many.
  struct Share {
    const Dimension& dimension;
    ThreadTiling::Side side;
    Expr tile;
    Expr place;
  };

  Stream(const std::string& name, Expr value, Share share, const Contraction& product, const ThreadTiling& tiling,
         Var thread, const Target& target, Analyzer& analyzer)
      : value_(std::move(value)),
        share_(std::move(share)),
        thread_(std::move(thread)),
        threads_(tiling.threads()),
        depth_(tiling.depth),
        run_(std::min({share_.side.thread, kSpareElements, int64_t{target.vector_bytes / product.total.bytes()}})),
        is_deep_(bytes_in_order(value_, product.depth, analyzer) > bytes_in_order(value_, share_.dimension, analyzer)),
        across_(share_.dimension, is_deep_ ? 1 : most_lanes(share_.dimension, share_.side.block, target), analyzer),
        down_(product.depth, is_deep_ ? most_lanes(product.depth, depth_, target) : 1, analyzer),
        skew_(is_deep_ ? std::min(kBankRowBytes / product.total.bytes() / depth_, kSpareElements) * down_.lanes : 0),
        held_(array(name + "_held", value_.type(), std::max<int64_t>(depth_ * share_.side.block / threads_, 1))),
        tiles_(array(name + "_tiles", product.total, 2 * tile_size(), Scope::shared)),
        values_(array(name, product.total, 2 * share_.side.thread)) {
    if (is_deep_) skew_ = std::max(skew_ / run_, int64_t{1}) * run_;
  }

  std::vector<Buffer> buffers() const { return {held_, tiles_, values_}; }
  int64_t run() const { return run_; }

  /// Where in the block's tile the thread's `run`th run starts, counted in runs.
  Expr run_at(const Expr& run) const { return run * share_.side.threads() + share_.place; }

  /// Past the last row it reads that one again, which is never stored. Past the last term it has zeros.
  Stmt fetch(const Expr& step) const {
    return each_fetched([&](const Fetched& at) {
      const Expr across = minimum(share_.tile * (share_.side.block / across_.lanes) + at.across, across_.count() - 1);
      const Expr down = step * (depth_ / down_.lanes) + at.down;
      const Expr value = substitute(value_, joined(across_.at(across, at.lane), down_.at(down, at.lane)));
      return Store{held_, {at.own}, if_then_else(lt(down, down_.count()), value, constant(value.type(), 0))};
    });
  }

  Stmt stash(const Expr& step) const {
    return each_fetched([&](const Fetched& at) {
      const Expr across = at.across * across_.lanes + (is_deep_ ? int64(0) : at.lane);
      const Expr down = at.down * down_.lanes + (is_deep_ ? at.lane : int64(0));
      return Store{tiles_, {index(step, down, across)}, cast(tiles_->type, Load{held_, {at.own}})};
    });
  }

  Stmt read(const Expr& step, const Expr& k) const {
    return in_vectors(share_.side.thread, run_, [&](const Expr& run, const Expr& lane) {
      return Store{values_, value(k, run * run_ + lane).indices,
                   Load{tiles_, {index(step, k, run_at(run) * run_ + lane)}}};
    });
  }

  Load value(const Expr& k, const Expr& own) const { return {values_, {floor_mod(k, 2) * share_.side.thread + own}}; }

 private:
  /// A lane of a vector of the tile, and its place among the elements that the thread holds.
  struct Fetched {
    Expr across;
    Expr down;
    Expr lane;
    Expr own;
  };

  int64_t most_lanes(const Dimension& dimension, int64_t length, const Target& target) const {
    if (branches_on(value_, dimension.axes.back())) return 1;
    const int64_t each = std::max<int64_t>(depth_ * share_.side.block / threads_, 1);
    return std::min({int64_t{target.vector_bytes / value_.type().bytes()}, length, each});
  }

  /// Neighbouring threads get vectors that are neighbours in memory. A deep tile is fetched in slabs, each so shallow
  /// that the skew can give its vectors different banks.
  Stmt each_fetched(FunctionRef<Stmt(const Fetched&)> action) const {
    const int64_t lanes = across_.lanes * down_.lanes;
    const int64_t vectors = depth_ * share_.side.block / lanes;
    const int64_t in_line = is_deep_ ? std::min(depth_ / lanes, kDeepestSlab) : share_.side.block / lanes;
    const int64_t lines = is_deep_ ? share_.side.block : depth_;
    const Stmt all =
        in_vectors(std::max(vectors / threads_, int64_t{1}) * lanes, lanes, [&](const Expr& round, const Expr& lane) {
          const Expr position = round * threads_ + thread_;
          const Expr line = floor_mod(floor_div(position, in_line), lines);
          const Expr within = floor_div(position, in_line * lines) * in_line + floor_mod(position, in_line);
          return action({is_deep_ ? line : within, is_deep_ ? within : line, lane, round * lanes + lane});
        });
    return guarded(vectors < threads_ ? lt(thread_, vectors) : Expr(), all);
  }

  int64_t tile_size() const { return depth_ * (share_.side.block + (is_deep_ ? kSpareElements : 0)); }

  /// A tile is stored depth first, so a deep fetch is transposed. The skew gives each of its vectors other banks.
  Expr index(const Expr& step, const Expr& down, const Expr& across) const {
    return floor_mod(step, 2) * tile_size() + down * share_.side.block + floor_div(down, down_.lanes) * skew_ + across;
  }

  Expr value_;
  Share share_;
  Var thread_;
  int64_t threads_;
  int64_t depth_;
  int64_t run_;
  bool is_deep_;  // memory runs along the depth
  Vectors across_;
  Vectors down_;
  int64_t skew_;
  Buffer held_;
  Buffer tiles_;
  Buffer values_;
};

Expr multiply_add(const Expr& a, const Expr& b, const Expr& total) {
  return total.type().is_float() && total.type().bits >= 32 ? call(Intrinsic::fma, {a, b, total}) : total + a * b;
}

class KernelBuilder {
 public:
  KernelBuilder(const Contraction& product, const ThreadTiling& tiling, const Target& target, Analyzer& analyzer)
      : product_(product),
        tiling_(tiling),
        left_("left", product.left, {product.rows, tiling.rows, row_tile_.var, row_}, product, tiling, thread_, target,
              analyzer),
        right_("right", product.right, {product.columns, tiling.columns, column_tile_.var, column_}, product, tiling,
               thread_, target, analyzer),
        stored_(product.columns, right_.run(), analyzer) {}

  Stmt build(const Expr& part) const {
    const Stmt clear = unrolled("own", tiling_.patch(),
                                [&](const Expr& own) { return Store{totals_, {own}, constant(product_.total, 0)}; });
    Stmt body = Allocate{totals_, sequence({clear, sum(part), finish()})};
    for (const Stream* stream : {&right_, &left_}) {
      for (const Buffer& buffer : stream->buffers()) body = Allocate{buffer, body};
    }
    // A warp is 4 x 8 threads. Each pair shares its columns and every other thread its rows, which shared memory can
    // serve in the fewest turns.
    const int64_t beside = std::min<int64_t>(tiling_.columns.threads(), 8);
    const int64_t pairs = tiling_.rows.threads() / 2;
    body = Let{row_, floor_mod(floor_div(thread_, 2 * beside), pairs) * 2 + floor_mod(thread_, 2), body};
    body =
        Let{column_, floor_div(thread_, 2 * beside * pairs) * beside + floor_mod(floor_div(thread_, 2), beside), body};

    const std::vector<Axis> grid{batch_, row_tile_, column_tile_};
    const Var block("block", kInt64);
    const VarMap<Expr> place = point_at(grid, block);
    for (const Axis& axis : grid) body = Let{axis.var, place.at(axis.var), body};
    return Launch{
        {{ThreadAxis::block_x, block, point_count(grid)}, {ThreadAxis::thread_x, thread_, int64(tiling_.threads())}},
        substitute(body, product_.batch.at(batch_.var))};
  }

 private:
  Stmt sum(const Expr& part) const {
    const Expr steps = tiles_of(product_.depth.size, tiling_.depth * tiling_.parts);
    const auto fetch = [&](const Expr& step) {
      return sequence({left_.fetch(part * steps + step), right_.fetch(part * steps + step)});
    };
    const auto read = [&](const Expr& step, const Expr& k) {
      return sequence({left_.read(step, k), right_.read(step, k)});
    };
    const auto turn_to = [&](const Expr& step) {
      return sequence({left_.stash(step), right_.stash(step), If{lt(step + 1, steps), fetch(step + 1)},
                       Evaluate{call(Intrinsic::cta_sync)}, read(step, int64(0))});
    };
    const Var step("step", kInt64);
    const Stmt body = sequence(
        {unrolled("k", tiling_.depth - 1, [&](const Expr& k) { return sequence({read(step, k + 1), multiply(k)}); }),
         turn_to(step + 1), multiply(int64(tiling_.depth - 1))});
    return sequence({fetch(int64(0)), turn_to(int64(0)), For{step, steps, body}});
  }

  Load total(const Expr& i, const Expr& j) const { return {totals_, {i * tiling_.columns.thread + j}}; }

  /// Every other row runs backwards, so each product shares an operand with the one before, which saves reading it.
  Stmt multiply(const Expr& k) const {
    return unrolled("i", tiling_.rows.thread, [&](const Expr& i) {
      return unrolled("j", tiling_.columns.thread, [&](const Expr& turn) {
        const Expr j = select(eq(floor_mod(i, 2), 0), turn, int64(tiling_.columns.thread - 1) - turn);
        return Store{totals_, total(i, j).indices, multiply_add(left_.value(k, i), right_.value(k, j), total(i, j))};
      });
    });
  }

  /// A vector is stored from neighbouring registers. Were those the totals' own, the totals would be tied to register
  /// banks that clash with the operands'. Adding zero makes a copy that no compiler removes.
  static Expr copied(const Expr& total) {
    return total.type().is_float() ? Expr(Binary{BinaryOp::add, constant(total.type(), 0), total}) : total;
  }

  Stmt finish() const {
    const int64_t lanes = stored_.lanes;
    const int64_t in_run = right_.run() / lanes;
    return unrolled("i", tiling_.rows.thread, [&](const Expr& i) {
      const Expr row = row_tile_.var * tiling_.rows.block + left_.run_at(floor_div(i, left_.run())) * left_.run() +
                       floor_mod(i, left_.run());
      return in_vectors(tiling_.columns.thread, lanes, [&](const Expr& own, const Expr& lane) -> Stmt {
        const Expr vector = column_tile_.var * (tiling_.columns.block / lanes) +
                            right_.run_at(floor_div(own, in_run)) * in_run + floor_mod(own, in_run);
        return If{both(lt(row, product_.rows.size), lt(vector, stored_.count())),
                  product_.epilogue.at(joined(product_.rows.at(row), stored_.at(vector, lane)),
                                       {copied(total(i, own * lanes + lane))})};
      });
    });
  }

  const Contraction& product_;
  ThreadTiling tiling_;
  Axis batch_{Var("batch", kInt64), product_.batch.size};
  Axis row_tile_{Var("row_tile", kInt64), tiles_of(product_.rows.size, tiling_.rows.block)};
  Axis column_tile_{Var("column_tile", kInt64), tiles_of(product_.columns.size, tiling_.columns.block)};
  Var thread_{"thread", kInt64};
  Var row_{"thread_row", kInt64};
  Var column_{"thread_column", kInt64};
  Buffer totals_ = array("totals", product_.total, tiling_.patch());
  Stream left_;
  Stream right_;
  Vectors stored_;
};

}  // namespace

Verdict contraction_by_threads(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  const auto found = as_contraction(stages, analyzer);
  if (const auto* declined = std::get_if<Declined>(&found)) return *declined;
  const auto& product = std::get<Contraction>(found);
  if (product.total.is_bool()) return Declined{"it is not a sum of numbers"};
  for (const auto& [dimension, name] :
       {std::pair{&product.rows, "rows"}, {&product.columns, "columns"}, {&product.depth, "terms"}}) {
    if (as_int(dimension->size).value_or(kShortestSide) < kShortestSide) {
      return Declined{fmt::format("it has fewer than {} {}, so tiles would reuse little", kShortestSide, name)};
    }
  }
  if (product.epilogue.map.stores.empty()) return Declined{"nothing needs its result"};
  const std::optional<ThreadTiling> tiling = choose_thread_tiling(product, context);
  if (!tiling) return Declined{"no tile fits the target's threads and shared memory"};

  const Stmt body = sum_in_parts(product, tiling->parts, product.total, context, analyzer,
                                 [&](const Contraction& each, const Expr& part) {
                                   return KernelBuilder(each, *tiling, context.target, analyzer).build(part);
                                 });
  Scheduled scheduled{product.epilogue.stages, body};
  scheduled.facts = {{"tile", fmt::format("{} x {} x {}", tiling->rows.block, tiling->columns.block, tiling->depth)},
                     {"each thread", fmt::format("{} x {}", tiling->rows.thread, tiling->columns.thread)}};
  if (tiling->parts > 1) scheduled.facts.emplace_back("parts of the depth", std::to_string(tiling->parts));
  return scheduled;
}

}  // namespace treadle
