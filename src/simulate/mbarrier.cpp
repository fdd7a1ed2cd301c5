// mbarriers. One run has one order of arrivals, so the clocks must show that no other order puts an arrival, a copy or
// a wait in another phase.

#include <cstring>

#include "simulate/memory.h"

namespace treadle::simulate {
namespace {

constexpr int64_t kLargestCount = (1 << 20) - 1;

/// What memory holds where there is a barrier, so that a store over it is noticed.
constexpr uint64_t kMark = 0x7265'6972'7261'626D;

/// A wait passes until the phase of the other parity ends, and again once the next has.
KernelFault uncertain_wait(const Culprit& culprit, const Mbarrier& barrier, int64_t phase) {
  return fault(culprit, "wrong phase",
               fmt::format("waits for {} with parity {}, and may get here before or after the end of phase {}, so it "
                           "may pass too soon or never",
                           barrier.name, 1 - (phase % 2), phase))
      .note(culprit.warp.grid.code.sites[barrier.last_step], "a phase ends here")
      .help(
          "phase n has parity n % 2. A warp must wait for each in turn, and tell those that start the next when it "
          "has");
}

/// One instruction, by threads of a warp that name the same barrier.
class Use {
 public:
  Use(Warp& warp, Group group, const Spot& spot)
      : warp_(warp), group_(group), culprit_{warp, first_lane(group.lanes), group.position}, spot_(spot) {}

  void initialize(int64_t count) const {
    require_range("count", count, 1, kLargestCount);
    record(AccessKind::write);
    std::memcpy(spot_.memory.data + spot_.address, &kMark, sizeof kMark);
    std::fill_n(spot_.memory.contents + spot_.address, sizeof kMark, Content::value);
    ThreadBlock& block = *spot_.memory.owner;
    Mbarrier& barrier = block.mbarriers[spot_.address];
    const auto channel =
        static_cast<Channel>(static_cast<int>(Channel::first_mbarrier) + (spot_.address / sizeof kMark));
    barrier = {.name = element_text(spot_.element),
               .now = {block.number, Epoch::kEveryWarp, kAllLanes, barrier.now.time + 1, channel},
               .count = count};
  }

  Mbarrier& open() const {
    const auto found = spot_.memory.owner->mbarriers.find(spot_.address);
    if (found == spot_.memory.owner->mbarriers.end() ||
        std::memcmp(spot_.memory.data + spot_.address, &kMark, sizeof kMark) != 0) {
      throw fault(culprit_, "uninitialised",
                  fmt::format("uses {}, which is not an initialised mbarrier", element_text(spot_.element)))
          .help("call `T.ptx.mbarrier.init` in one thread, and then a barrier for the block or the cluster");
    }
    record(AccessKind::atomic);
    return found->second;
  }

  void expect(Mbarrier& barrier, RegisterId bytes) const {
    require_last_phase_seen(barrier, "announces bytes to");
    for_each_lane(group_.lanes, [&](int lane) {
      const int64_t count = Culprit{warp_, lane, group_.position}.narrow(bytes);
      require_range("bytes", count, 0, kLargestCount);
      barrier.phase.expected_bytes += count;
    });
    barrier.phase.announcement = group_.position;
  }

  void arrive(Mbarrier& barrier) const {
    require_last_phase_seen(barrier, "arrives at");
    barrier.phase.arrivals += std::popcount(group_.lanes);
    if (barrier.phase.arrivals > barrier.count) {
      throw fault(culprit_, "wrong phase",
                  fmt::format("arrives at {}, which makes {} arrivals in a phase that counts {}", barrier.name,
                              barrier.phase.arrivals, barrier.count))
          .help("give `init` the number of threads that arrive, or let fewer arrive");
    }
    barrier.gathered.take_from(warp_, group_.lanes);
    settle(barrier);
  }

  void copy(Mbarrier& barrier, int64_t bytes, FunctionRef<void(const Epoch&)> move) const {
    if (!knows_of_phase(barrier, 1, warp_.clocks[culprit_.lane])) {
      throw too_many_bytes(barrier, barrier.last_phase, barrier.last_phase.copied_bytes + bytes)
          .help("if this copy is for the next phase, first wait until that one has ended");
    }
    Epoch when = barrier.now;
    when.warp = 0;  // an access is by one warp, and the end of the phase covers them all
    move(when);
    barrier.phase.copied_bytes += bytes;
    barrier.gathered.take_from(warp_, group_.lanes);
    settle(barrier);
  }

  bool has_ended(const Mbarrier& barrier, int64_t parity) const {
    require_range("phase", parity, 0, 1);
    return barrier.phases_ended % 2 != parity;
  }

  /// Returns whether the threads go on at once.
  bool wait(Mbarrier& barrier, int64_t parity) const {
    const bool passes = has_ended(barrier, parity);
    if (const int ago = passes ? 2 : 1; !knows_of_phase(barrier, ago, known_to_any(warp_, group_.lanes))) {
      throw uncertain_wait(culprit_, barrier, barrier.phases_ended - ago);
    }
    if (passes) {
      pass(barrier);
    } else {
      barrier.waiters.push_back(warp_.suspend(group_));
    }
    return passes;
  }

 private:
  /// The wait ends, for the last phase.
  void pass(Mbarrier& barrier) const {
    barrier.published.give_to(warp_, group_.lanes);
    barrier.sightings.try_emplace(warp_.number, Access{warp_.epoch(kAllLanes), AccessKind::atomic, group_.position});
  }

  void require_range(std::string_view name, int64_t value, int64_t least, int64_t most) const {
    if (value >= least && value <= most) return;
    throw fault(culprit_, "invalid operand",
                fmt::format("gives {} as `{}`, which must be from {} to {}", value, name, least, most));
  }

  void record(AccessKind kind) const {
    const Memory& memory = spot_.memory;
    visit(warp_, group_, *memory.owner, {warp_.epoch(group_.lanes), kind, group_.position});
    for_each_lane(group_.lanes, [&](int lane) {
      const Access access{warp_.epoch(only(lane)), kind, group_.position};
      const Viewpoint view{warp_.clocks[lane], access.when};
      if (const auto other =
              memory.history->record(access, view, spot_.address, sizeof kMark, memory.data + spot_.address,
                                     reinterpret_cast<const std::byte*>(&kMark))) {
        throw race({warp_, lane, group_.position}, spot_.element, access, view, *other);
      }
    });
  }

  /// Whether the clock comes after a wait for the phase that is so many before the present one, if there is one.
  static bool knows_of_phase(const Mbarrier& barrier, int ago, const Clock& clock) {
    Epoch phase = barrier.now;
    phase.time -= ago;
    return barrier.phases_ended < ago || clock.behind(phase) == 0;
  }

  void require_last_phase_seen(const Mbarrier& barrier, std::string_view deed) const {
    if (knows_of_phase(barrier, 1, known_to_any(warp_, group_.lanes))) return;
    throw fault(culprit_, "wrong phase",
                fmt::format("{} {} in its phase {}, but comes after no wait for phase {}, and so may count in that",
                            deed, barrier.name, barrier.phases_ended, barrier.phases_ended - 1))
        .help("check that its count, {}, is the number of threads that arrive, and the parity of the wait before this",
              barrier.count);
  }

  KernelFault too_many_bytes(const Mbarrier& barrier, const Mbarrier::Phase& phase, int64_t copied) const {
    const std::vector<Site>& sites = warp_.grid.code.sites;
    KernelFault found(
        sites[group_.position],
        "wrong byte count: a phase of {} expects {} bytes, but copies bring {}, so it may end before they do",
        barrier.name, phase.expected_bytes, copied);
    return (phase.announcement ? std::move(found).note(sites[*phase.announcement], "the bytes are announced here")
                               : std::move(found))
        .help("`expect_tx` must count every byte that lands in the block, and whole boxes even at an edge");
  }

  /// Ends the phase if it is complete.
  void settle(Mbarrier& barrier) const {
    ++warp_.grid.changes;
    const Mbarrier::Phase& phase = barrier.phase;
    if (phase.arrivals < barrier.count || phase.copied_bytes < phase.expected_bytes) return;
    if (phase.copied_bytes > phase.expected_bytes) throw too_many_bytes(barrier, phase, phase.copied_bytes);
    barrier.last_step = group_.position;
    // The lanes of a warp wait together, so any one of them speaks for all.
    for (const auto& [warp, wait] : std::exchange(barrier.sightings, {})) {
      if (barrier.gathered.clock().behind(wait.when) != kAllLanes) continue;
      throw uncertain_wait({spot_.memory.owner->warps[warp], 0, wait.position}, barrier, barrier.phases_ended);
    }
    barrier.gathered.add(barrier.now);
    barrier.published = barrier.gathered;
    barrier.last_phase = std::exchange(barrier.phase, {});
    ++barrier.phases_ended;
    ++barrier.now.time;
    for (const Waiter& waiter : std::exchange(barrier.waiters, {})) {
      Use(*waiter.warp, waiter.group, spot_).pass(barrier);
      waiter.wake();
    }
  }

  Warp& warp_;
  Group group_;
  Culprit culprit_;
  const Spot& spot_;
};

/// Returns whether the threads go on.
bool use_barrier(Warp& warp, const op::UseMbarrier& step, Group group, const Spot& spot) {
  const Use use(warp, group, spot);
  const int64_t value = Culprit{warp, first_lane(group.lanes), group.position}.narrow(step.value);
  if (step.intrinsic == Intrinsic::mbarrier_init) {
    use.initialize(value);
    return true;
  }
  Mbarrier& barrier = use.open();
  switch (step.intrinsic) {
    case Intrinsic::mbarrier_wait: return use.wait(barrier, value);
    case Intrinsic::mbarrier_test: {
      const bool has_ended = use.has_ended(barrier, value);
      if (has_ended) barrier.published.give_to(warp, group.lanes);
      warp.registers[step.result].set(group.lanes, has_ended ? 1 : 0);
      return true;
    }
    case Intrinsic::mbarrier_expect: use.expect(barrier, step.value); return true;
    case Intrinsic::mbarrier_arrive_expecting: use.expect(barrier, step.value); break;
    case Intrinsic::cp_async_arrive: barrier.gathered.add(warp.epoch(group.lanes, Channel::cp_async)); break;
    default: break;
  }
  use.arrive(barrier);
  return true;
}

}  // namespace

Lanes execute(Warp& warp, const op::UseMbarrier& step, Group group) {
  const Place& place = step.place;
  const std::array operands{place.index, place.offset, place.peer.value_or(0), step.value};
  for (const RegisterId id : operands) require_defined(warp, id, group);
  const auto operands_of = [&](int lane) {
    std::array<uint64_t, operands.size()> values{};
    for (size_t i = 0; i < operands.size(); ++i) values[i] = warp.registers[operands[i]].values[lane];
    return values;
  };
  Lanes going = 0;
  for_each_party(group.lanes, operands_of, [&](Lanes party) {
    const Spot spot = locate(warp, place, AccessKind::atomic, {group.position, only(first_lane(party))}, sizeof kMark);
    if (use_barrier(warp, step, {group.position, party}, spot)) going |= party;
  });
  return going;
}

void count_copy(Warp& warp, Group thread, const Spot& barrier, int64_t bytes, FunctionRef<void(const Epoch&)> move) {
  const Use use(warp, thread, barrier);
  use.copy(use.open(), bytes, move);
}

}  // namespace treadle::simulate
