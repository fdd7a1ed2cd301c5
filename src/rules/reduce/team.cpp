#include "rules/reduce/team.h"

#include <algorithm>
#include <bit>

#include "ir/intrinsic.h"
#include "ir/tile_calls.h"

namespace treadle::reduce {
namespace {

/// A thread reads so few slots sooner than its warp could share them out and shuffle.
constexpr int64_t kFewSlots = 4;
/// The most slots that one thread reads between two barriers.
constexpr int64_t kMostTurns = 16;

}  // namespace

std::vector<Buffer> allocate_slots(const Pass& pass, const Mapping& mapping, const Expr& slots, Scope scope,
                                   Writer& out) {
  std::vector<Buffer> arrays;
  for (const Var& total : pass.totals) {
    arrays.push_back(
        out.allocate(total.name() + "_parts", total.type(), {int64(points_in_cell(mapping.rows)), slots}, scope));
  }
  return arrays;
}

Stmt in_turns(const Expr& first, const Expr& stride, const Expr& count, FunctionRef<Stmt(const Expr&)> body) {
  const Var turn("turn", kInt64);
  const Expr position = turn * stride + first;
  return For{turn, tiles_of(count, stride), If{lt(position, count), body(position)}};
}

Totals::Totals(const Pass& pass, const Mapping& mapping, const Place& place, Writer& out)
    : pass_(pass), mapping_(mapping), place_(place) {
  for (const Var& total : pass.totals) {
    running_.push_back(
        out.allocate(total.name() + "_so_far", total.type(), {int64(points_in_cell(mapping.rows))}, Scope::local));
  }
  out.add(clear());
}

std::vector<Load> Totals::of(const Expr& row) const {
  std::vector<Load> elements;
  elements.reserve(running_.size());
  for (const Buffer& buffer : running_) elements.push_back({buffer, {row}});
  return elements;
}

Stmt Totals::for_each_row(FunctionRef<Stmt(const Var&)> body) const {
  const Var row("row", kInt64);
  return For{row, int64(points_in_cell(mapping_.rows)), body(row), LoopKind::unrolled};
}

Stmt Totals::clear() const {
  return for_each_row([&](const Var& row) { return assign_together(of(row), pass_.identities); });
}

Stmt Totals::put(const std::vector<Buffer>& arrays, const Expr& slot) const {
  return for_each_row([&](const Var& row) {
    std::vector<Stmt> stores;
    for (const Load& total : of(row)) stores.emplace_back(Store{arrays[stores.size()], {row, slot}, total});
    return sequence(stores);
  });
}

Stmt Totals::fold(const std::vector<Buffer>& arrays, const Expr& slot, const Expr& first_row) const {
  return for_each_row([&](const Var& row) {
    Writer out;
    const std::vector<Load> own = of(row);
    std::vector<Expr> others;
    others.reserve(arrays.size());
    for (const Buffer& array : arrays) others.push_back(out.let("other", Load{array, {first_row + row, slot}}));
    out.add(assign_together(own, pass_.join({own.begin(), own.end()}, others)));
    return out.finish();
  });
}

/// How many threads apart the members of a team are.
int64_t Totals::stride() const { return mapping_.is_across ? as_int(mapping_.teams).value_or(1) : 1; }

int64_t Totals::members_in_warp(const Target& target) const {
  return std::clamp<int64_t>(target.shuffle_width() / stride(), 1,
                             as_int(mapping_.members).value_or(mapping_.most_threads));
}

/// Where one of a team's `runs` of members leaves its totals.
Expr Totals::slot_of(const Expr& run, const Expr& runs) const {
  return mapping_.is_across ? run * mapping_.teams + place_.team : place_.team * runs + run;
}

/// Among runs of `width` members.
void Totals::share_in_warp(int64_t width, const Target& target, Writer& out) const {
  for (int64_t distance = 1; distance < width; distance *= 2) {
    const Expr is_second = pass_.minds_order ? eq(floor_mod(floor_div(place_.member, distance), 2), 1) : boolean(false);
    const Stmt exchange = for_each_row([&](const Var& row) {
      Writer step;
      std::vector<Expr> first;
      std::vector<Expr> second;
      for (const Expr own : of(row)) {
        const Expr other = step.let("other", Call{own.type(),
                                                  Intrinsic::warp_shuffle_xor,
                                                  {max_value(kUInt32), own, constant(kInt32, distance * stride()),
                                                   constant(kInt32, target.warp_size)}});
        first.push_back(select(is_second, other, own));
        second.push_back(select(is_second, own, other));
      }
      step.add(assign_together(of(row), pass_.join(first, second)));
      return step.finish();
    });
    out.add(guarded(gt(mapping_.members, distance), exchange));
  }
}

/// Starts again, and combines `count` slots, or at the `most`. Neighbours in a warp share that work.
void Totals::gather(const Expr& count, int64_t most, FunctionRef<Stmt(const Expr&)> fold_one, const Target& target,
                    Writer& out) const {
  const auto wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(most));
  const int64_t readers = most <= kFewSlots ? 1 : std::min(members_in_warp(target), wanted);
  out.add(clear());
  out.add(in_turns(floor_mod(place_.member, readers), int64(readers), count, fold_one));
  share_in_warp(readers, target, out);
}

void Totals::share_in_block(const Target& target, Writer& out) const {
  const std::optional<int64_t> members = as_int(mapping_.members);
  const int64_t most = members.value_or(mapping_.most_threads);
  const int64_t in_warp = members_in_warp(target);
  share_in_warp(in_warp, target, out);

  // Each run of `done` members agrees on its totals. Those of `count` runs meet in shared memory.
  for (int64_t done = in_warp; done < most;) {
    const int64_t count = members ? std::min(most / done, kMostTurns * in_warp) : most / done;
    const Expr runs = floor_div(mapping_.members, done);
    const Expr first = done * count == most ? int64(0) : floor_div(place_.member, done * count) * count;
    const std::vector<Buffer> slots =
        allocate_slots(pass_, mapping_, int64(mapping_.most_threads / done), Scope::shared, out);
    const auto fold_run = [&](const Expr& run) { return fold(slots, slot_of(first + run, runs)); };

    Writer round;
    round.add(
        guarded(eq(floor_mod(place_.member, done), 0), put(slots, slot_of(floor_div(place_.member, done), runs))));
    round.add(perform(Intrinsic::cta_sync));
    gather(members ? int64(count) : runs, count, fold_run, target, round);
    out.add(guarded(gt(mapping_.members, done), round.finish()));
    done *= count;
  }
}

void Totals::share_in_cluster(Cluster& cluster, const Target& target, Writer& out) const {
  const int64_t parts = as_int(mapping_.parts).value_or(1);
  const int64_t in_warp = members_in_warp(target);
  const int64_t warps = as_int(mapping_.members).value_or(0) / in_warp;
  // If the warps are few, each sends its own totals, which saves a round in the block.
  const bool are_warps_few = warps > 0 && warps * parts <= kFewSlots * in_warp;
  const int64_t runs = are_warps_few ? warps : 1;
  const Expr run_length = floor_div(mapping_.members, runs);
  are_warps_few ? share_in_warp(in_warp, target, out) : share_in_block(target, out);

  int64_t in_piece = 1;
  for (const Var& total : pass_.totals) in_piece = std::max(in_piece, Cluster::kPieceBytes / total.type().bytes());
  const std::vector<Buffer> own =
      allocate_slots(pass_, mapping_, tiles_of(mapping_.teams * runs, in_piece) * in_piece, Scope::shared, out);
  out.add(If{eq(floor_mod(place_.member, run_length), 0),
             sequence({put(own, slot_of(floor_div(place_.member, run_length), int64(runs))),
                       perform(Intrinsic::proxy_fence, {StringImm{"shared"}})})});
  const std::vector<Buffer> all = cluster.exchange(own, out);
  const auto fold_run = [&](const Expr& run) {
    return fold(all, slot_of(floor_mod(run, runs), int64(runs)), floor_div(run, runs) * points_in_cell(mapping_.rows));
  };
  gather(int64(parts * runs), parts * runs, fold_run, target, out);
}

}  // namespace treadle::reduce
