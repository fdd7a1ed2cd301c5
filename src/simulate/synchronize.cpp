// Where threads wait for each other, and what they learn there.

#include "ir/intrinsic.h"
#include "simulate/faults.h"

namespace treadle::simulate {
namespace {

constexpr std::array kClocks{&Warp::clocks, &Warp::released, &Warp::observed};

/// Runs of lanes usually have one and the same clock.
Clock joined(Clock all, const PerLane<Clock>& clocks, Lanes lanes) {
  const Clock* last = nullptr;
  for_each_lane(lanes, [&](int lane) {
    if (last && clocks[lane].same_as(*last)) return;
    last = &clocks[lane];
    all = all.joined(*last);
  });
  return all;
}

void join_each(PerLane<Clock>& clocks, Lanes lanes, const Clock& news) {
  if (!news) return;
  Clock before;
  Clock after = news;
  for_each_lane(lanes, [&](int lane) {
    if (!clocks[lane].same_as(before)) after = (before = clocks[lane]).joined(news);
    clocks[lane] = after;
  });
}

/// The threads at a barrier pool what they know. `each_party` calls its argument with each warp and its lanes there.
void share_clocks(const Epoch& past, const auto& each_party) {
  for (const auto clocks : kClocks) {
    Clock all = clocks == &Warp::clocks ? Clock(past) : Clock();
    Clock last;  // after one barrier, whole warps have one and the same
    each_party([&](const Warp& warp, Lanes lanes) {
      if (const Clock known = joined({}, warp.*clocks, lanes); !known.same_as(last)) all = all.joined(last = known);
    });
    if (!all) continue;
    each_party([&](Warp& warp, Lanes lanes) { for_each_lane(lanes, [&](int lane) { (warp.*clocks)[lane] = all; }); });
  }
}

const op::Meeting& meeting_of(const Warp& warp, int lane) {
  return std::get<op::Meeting>(warp.grid.code.instructions[warp.meetings[lane]]);
}

uint32_t operand(const Warp& warp, int lane, RegisterId op::Meeting::* field) {
  return static_cast<uint32_t>(warp.registers[meeting_of(warp, lane).*field].values[lane]);
}

/// As PTX's `shfl.sync` has it. A lane whose source is out of range gets its own value.
int source_lane(Intrinsic shuffle, int lane, uint32_t selector, uint32_t width) {
  const int first = lane & -static_cast<int>(width);
  const int last = first + static_cast<int>(width) - 1;
  const int distance = static_cast<int>(selector % kWarpSize);
  switch (shuffle) {
    case Intrinsic::warp_shuffle: return first + static_cast<int>(selector % width);
    case Intrinsic::warp_shuffle_up: return lane - distance >= first ? lane - distance : lane;
    case Intrinsic::warp_shuffle_down: return lane + distance <= last ? lane + distance : lane;
    default: return (lane ^ distance) <= last ? lane ^ distance : lane;
  }
}

/// A shuffle orders no access to memory. Its lanes may be at different instructions, so all read before any writes.
void shuffle(Warp& warp, Lanes lanes) {
  Register received;
  for_each_lane(lanes, [&](int lane) {
    const uint32_t width = operand(warp, lane, &op::Meeting::width);
    if (!std::has_single_bit(width) || width > kWarpSize) {
      throw bad_meeting(
          {warp, lane, warp.meetings[lane]},
          fmt::format("gives the width {}, which is not a power of two up to 32", static_cast<int>(width)));
    }
    const int source =
        source_lane(meeting_of(warp, lane).intrinsic, lane, operand(warp, lane, &op::Meeting::selector), width);
    if (has_lane(lanes, source)) {
      const Register& sent = warp.registers[meeting_of(warp, source).value];
      received.values[lane] = sent.values[source];
      received.set_flaw(lane, sent.flaw(source));
    } else {
      received.set_flaw(lane,
                        {Flaw::kAllBits, origin_at({warp, lane, warp.meetings[lane]}, Origin::Kind::absent_lane)});
    }
  });
  for_each_lane(lanes, [&](int lane) {
    Register& result = warp.registers[meeting_of(warp, lane).result];
    result.values[lane] = received.values[lane];
    result.set_flaw(lane, received.flaw(lane));
  });
}

void take_ballot(Warp& warp, Lanes lanes) {
  const Lanes ayes = lanes_where(lanes, [&](int lane) { return operand(warp, lane, &op::Meeting::selector) != 0; });
  for_each_lane(lanes, [&](int lane) { warp.registers[meeting_of(warp, lane).result].set(only(lane), ayes); });
}

void elect(Warp& warp, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    warp.registers[meeting_of(warp, lane).result].set(only(lane), lane == first_lane(lanes) ? 1 : 0);
  });
}

void take_vote(ThreadBlock& block, const op::BlockBarrier& barrier) {
  int64_t ayes = 0;
  for (const Warp& warp : block.warps) {
    for_each_lane(warp.members, [&](int lane) { ayes += warp.registers[barrier.vote].values[lane] != 0 ? 1 : 0; });
  }
  const bool passes = barrier.intrinsic == Intrinsic::sync_and ? ayes == block.grid.threads_per_block() : ayes > 0;
  for (Warp& warp : block.warps) warp.registers[barrier.result].set(warp.members, passes ? 1 : 0);
}

/// Lets go the lanes of each meeting at which all have arrived. Lanes that have ended are not waited for.
void hold_meetings(Warp& warp) {
  for (Lanes undecided = warp.at_meeting; undecided != 0;) {
    const int first = first_lane(undecided);
    const Intrinsic intrinsic = meeting_of(warp, first).intrinsic;
    const Lanes mask = operand(warp, first, &op::Meeting::mask);
    const Lanes present = lanes_where(undecided, [&](int lane) {
      return meeting_of(warp, lane).intrinsic == intrinsic && operand(warp, lane, &op::Meeting::mask) == mask;
    });
    undecided &= ~present;
    if (present != (mask & warp.living)) continue;
    if (intrinsic == Intrinsic::warp_sync) {
      share_clocks(warp.epoch(present), [&](const auto& visit) { visit(warp, present); });
      ++warp.block.now;
    } else if (intrinsic == Intrinsic::ballot) {
      take_ballot(warp, present);
    } else if (intrinsic == Intrinsic::elect) {
      elect(warp, present);
    } else if (meeting_of(warp, first).result != 0) {
      shuffle(warp, present);
    }
    warp.at_meeting &= ~present;
    for_each_lane(present, [&](int lane) { warp.resume(warp.meetings[lane] + 1, only(lane)); });
  }
}

}  // namespace

Clock known_to_any(const Warp& warp, Lanes lanes) { return joined({}, warp.clocks, lanes); }

void Knowledge::take_from(Warp& warp, Lanes lanes) {
  for (size_t i = 0; i < kClocks.size(); ++i) clocks_[i] = joined(clocks_[i], warp.*kClocks[i], lanes);
  add(warp.epoch(lanes));
  ++warp.block.now;
}

void Knowledge::give_to(Warp& warp, Lanes lanes) const {
  for (size_t i = 0; i < kClocks.size(); ++i) join_each(warp.*kClocks[i], lanes, clocks_[i]);
}

void arrive_at_barrier(Warp& warp, Group group) {
  ThreadBlock& block = warp.block;
  const auto& barrier = std::get<op::BlockBarrier>(warp.grid.code.instructions[group.position]);
  require_defined(warp, barrier.vote, group);
  if (const auto named = block.named_barriers.find(0); named != block.named_barriers.end()) {
    throw barrier_zero_in_use({warp, first_lane(group.lanes), group.position}, named->second.first_arrival);
  }
  if (block.at_barrier != 0 && block.barrier != group.position) {
    throw other_barrier({warp, first_lane(group.lanes), group.position});
  }
  block.barrier = group.position;
  block.at_barrier += std::popcount(group.lanes);
  warp.at_barrier |= group.lanes;
  if (block.at_barrier < warp.grid.threads_per_block()) return;

  if (barrier.result != 0) take_vote(block, barrier);
  share_clocks({block.number, Epoch::kEveryWarp, kAllLanes, block.now++}, [&](const auto& visit) {
    for (Warp& each : block.warps) visit(each, each.members);
  });
  for (Warp& each : block.warps) each.resume(group.position + 1, std::exchange(each.at_barrier, 0));
  block.at_barrier = 0;
}

void arrive_at_meeting(Warp& warp, Group group) {
  const auto& meeting = std::get<op::Meeting>(warp.grid.code.instructions[group.position]);
  for (const RegisterId id : {meeting.mask, meeting.selector, meeting.width}) require_defined(warp, id, group);
  for_each_lane(group.lanes, [&](int lane) {
    warp.meetings[lane] = group.position;
    if (const Lanes mask = operand(warp, lane, &op::Meeting::mask); !has_lane(mask, lane)) {
      throw bad_meeting({warp, lane, group.position}, fmt::format("is not in its own mask, {:#x}", mask));
    }
  });
  warp.at_meeting |= group.lanes;
  hold_meetings(warp);
}

void leave(Warp& warp, Lanes lanes) {
  warp.living &= ~lanes;
  hold_meetings(warp);
  settle_barrier(warp.block.cluster);
}

void fence(Warp& warp, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    warp.clocks[lane] = warp.clocks[lane].joined(std::exchange(warp.observed[lane], {}));
    warp.released[lane] = warp.clocks[lane].joined(Clock(warp.epoch(only(lane))));
  });
  ++warp.block.now;
  warp.block.has_released = true;
}

}  // namespace treadle::simulate
