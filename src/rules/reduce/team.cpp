#include "rules/reduce/team.h"

#include <algorithm>
#include <bit>

#include "ir/intrinsic.h"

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

Stmt Totals::fold(const std::vector<Buffer>& arrays, const Expr& slot) const {
  return for_each_row([&](const Var& row) {
    Writer out;
    const std::vector<Load> own = of(row);
    std::vector<Expr> others;
    others.reserve(arrays.size());
    for (const Buffer& array : arrays) others.push_back(out.let("other", Load{array, {row, slot}}));
    out.add(assign_together(own, pass_.combine({own.begin(), own.end()}, others)));
    return out.finish();
  });
}

/// Among runs of `width` members, which are `stride` threads apart.
void Totals::share_in_warp(int64_t width, int64_t stride, const Target& target, Writer& out) const {
  for (int64_t distance = 1; distance < width; distance *= 2) {
    const Expr is_second = pass_.minds_order ? eq(floor_mod(floor_div(place_.member, distance), 2), 1) : boolean(false);
    const Stmt exchange = for_each_row([&](const Var& row) {
      Writer step;
      std::vector<Expr> first;
      std::vector<Expr> second;
      for (const Expr own : of(row)) {
        const Expr other = step.let("other", Call{own.type(),
                                                  Intrinsic::warp_shuffle_xor,
                                                  {max_value(kUInt32), own, constant(kInt32, distance * stride),
                                                   constant(kInt32, target.warp_size)}});
        first.push_back(select(is_second, other, own));
        second.push_back(select(is_second, own, other));
      }
      step.add(assign_together(of(row), pass_.combine(first, second)));
      return step.finish();
    });
    out.add(guarded(gt(mapping_.members, distance), exchange));
  }
}

void Totals::share_in_block(const Target& target, Writer& out) const {
  const std::optional<int64_t> members = as_int(mapping_.members);
  const int64_t most = members.value_or(mapping_.most_threads);
  const int64_t stride = mapping_.is_across ? as_int(mapping_.teams).value_or(1) : 1;
  const int64_t in_warp = std::clamp<int64_t>(target.shuffle_width() / stride, 1, most);
  share_in_warp(in_warp, stride, target, out);

  // Each run of `done` members agrees on its totals. Those of `count` runs meet in shared memory.
  for (int64_t done = in_warp; done < most;) {
    const int64_t most_count = members ? std::min(most / done, kMostTurns * in_warp) : most / done;
    const Expr runs = floor_div(mapping_.members, done);
    const Expr count = members ? int64(most_count) : runs;
    const auto slot = [&](const Expr& run) {
      return mapping_.is_across ? run * mapping_.teams + place_.team : place_.team * runs + run;
    };
    const Expr first = done * most_count == most ? int64(0) : floor_div(place_.member, done * most_count) * most_count;
    const int64_t readers =
        most_count <= kFewSlots ? 1 : std::min(in_warp, static_cast<int64_t>(std::bit_ceil<uint64_t>(most_count)));

    const std::vector<Buffer> slots =
        allocate_slots(pass_, mapping_, int64(mapping_.most_threads / done), Scope::shared, out);
    Writer round;
    round.add(guarded(eq(floor_mod(place_.member, done), 0), put(slots, slot(floor_div(place_.member, done)))));
    round.add(Evaluate{call(Intrinsic::cta_sync)});
    round.add(clear());
    round.add(in_turns(floor_mod(place_.member, readers), int64(readers), count,
                       [&](const Expr& run) { return fold(slots, slot(first + run)); }));
    share_in_warp(readers, stride, target, round);
    out.add(guarded(gt(mapping_.members, done), round.finish()));
    done *= most_count;
  }
}

// Each block writes to all the others, and then reads only its own memory, so none has to wait for the rest to end.
void Totals::share_in_cluster(Writer& out) const {
  const auto slot = [&](const Expr& part) { return part * mapping_.teams + place_.team; };
  const std::vector<Buffer> slots =
      allocate_slots(pass_, mapping_, mapping_.parts * mapping_.teams, Scope::shared, out);
  out.add(in_turns(place_.member, mapping_.members, mapping_.parts, [&](const Expr& peer) {
    Writer push;
    std::vector<Buffer> views;
    for (const Buffer& own : slots) {
      BufferInfo info = *own;
      info.peer = cast(kInt32, peer);
      push.declare(views.emplace_back(std::move(info)));
    }
    push.add(put(views, slot(place_.part)));
    return push.finish();
  }));
  out.add(Evaluate{call(Intrinsic::cluster_arrive)});
  out.add(Evaluate{call(Intrinsic::cluster_wait)});
  out.add(clear());
  out.add(in_turns(int64(0), int64(1), mapping_.parts, [&](const Expr& part) { return fold(slots, slot(part)); }));
}

}  // namespace treadle::reduce
