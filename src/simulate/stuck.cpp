// Explains why threads cannot go on. Most of those that wait only wait for the few that are at fault, so the likeliest
// causes are looked for first.

#include <algorithm>
#include <set>

#include "simulate/faults.h"

namespace treadle::simulate {
namespace {

constexpr const char* kReachTogether =
    "move the barrier out of the branch or loop, so that all of a block's threads reach it";

using Finding = std::optional<KernelFault>;

const Warp* find_warp(const ThreadBlock& block, const auto& holds) {
  const auto found = std::ranges::find_if(block.warps, holds);
  return found == block.warps.end() ? nullptr : &*found;
}

std::string thread_at_barrier(const ThreadBlock& block) {
  const Warp& warp = *find_warp(block, [](const Warp& each) { return each.at_barrier != 0; });
  return thread_text(warp, warp.at_barrier);
}

Position position_of(const Warp& warp, int lane) {
  for (const Group& group : warp.waiting) {
    if (has_lane(group.lanes, lane)) return group.position;
  }
  return has_lane(warp.at_meeting, lane) ? warp.meetings[lane] : warp.block.barrier;
}

/// With a note for each other line at which the cluster's threads wait.
KernelFault deadlock(const Waiter& waiter, std::string_view deed) {
  const std::vector<Site>& sites = waiter.warp->grid.code.sites;
  KernelFault found = fault({*waiter.warp, first_lane(waiter.group.lanes), waiter.group.position}, "deadlock", deed);
  std::set lines{sites[waiter.group.position].line};
  for (const ThreadBlock& block : waiter.warp->block.cluster.blocks) {
    for (const Warp& warp : block.warps) {
      for_each_lane(warp.living, [&](int lane) {
        const Site& site = sites[position_of(warp, lane)];
        if (lines.insert(site.line).second) std::move(found).note(site, "{} waits here", thread_text(warp, only(lane)));
      });
    }
  }
  return found;
}

Finding in_loop(const ThreadBlock& block, int64_t unstarted_blocks) {
  const Warp* const warp = find_warp(block, [](const Warp& each) { return !each.paused.empty(); });
  if (!warp) return std::nullopt;
  const Group& group = warp->paused.front();
  return fault({*warp, first_lane(group.lanes), group.position}, "deadlock",
               "repeats this loop, and no thread changes what it reads")
      .help("{}",
            unstarted_blocks == 0
                ? "check that the thread which it waits for is not itself waiting"
                : fmt::format("{} more blocks start only as others end, so wait for none of them", unstarted_blocks));
}

Finding for_bytes(const ThreadBlock& block) {
  for (const auto& [address, barrier] : block.mbarriers) {
    const Mbarrier::Phase& phase = barrier.phase;
    if (barrier.waiters.empty() || phase.arrivals < barrier.count || !phase.announcement) continue;
    return deadlock(barrier.waiters.front(),
                    fmt::format("waits for phase {} of {}, which expects {} bytes, but copies bring only {}",
                                barrier.phases_ended, barrier.name, phase.expected_bytes, phase.copied_bytes))
        .note(block.grid.code.sites[*phase.announcement], "the bytes are announced here");
  }
  return std::nullopt;
}

Finding for_registers(const ThreadBlock& block) {
  if (block.short_of_registers.empty()) return std::nullopt;
  const Waiter& waiter = block.short_of_registers.front();
  return deadlock(waiter, "waits for registers that no warp gives up")
      .help("each thread starts with {}, and the limits may not average more", waiter.warp->register_limit);
}

Finding at_meeting(const ThreadBlock& block) {
  const Warp* const warp = find_warp(block, [](const Warp& each) { return each.at_meeting != 0; });
  if (!warp) return std::nullopt;
  const Code& code = block.grid.code;
  const Position position = warp->meetings[first_lane(warp->at_meeting)];
  const auto& meeting = std::get<op::Meeting>(code.instructions[position]);
  const Lanes elsewhere = lanes_where(warp->living, [&](int lane) { return position_of(*warp, lane) != position; });
  if (elsewhere == 0) {
    return KernelFault(code.sites[position], "deadlock: the threads at this `{}`, such as {}, disagree on its mask",
                       meeting.intrinsic, thread_text(*warp, warp->at_meeting));
  }
  return KernelFault(code.sites[position], "deadlock: {} waits at this `{}` for {}, which waits elsewhere",
                     thread_text(*warp, warp->at_meeting), meeting.intrinsic, thread_text(*warp, elsewhere))
      .note(code.sites[position_of(*warp, first_lane(elsewhere))], "it waits here");
}

Finding at_wgmma(const ThreadBlock& block) {
  for (const Warp& warp : block.warps) {
    for (const Group& group : warp.waiting) {
      if (!std::holds_alternative<Boxed<op::MultiplyAsync>>(block.grid.code.instructions[group.position])) continue;
      return fault({warp, 0, group.position}, "deadlock", "waits at this `wgmma` for the rest of its warpgroup")
          .help("all four warps must run it, from one whose number is a multiple of 4");
    }
  }
  return std::nullopt;
}

Finding for_arrivals(const ThreadBlock& block) {
  const Mbarrier* fullest = nullptr;
  for (const auto& [address, barrier] : block.mbarriers) {
    if (!barrier.waiters.empty() && (!fullest || barrier.phase.arrivals > fullest->phase.arrivals)) fullest = &barrier;
  }
  if (!fullest) return std::nullopt;
  return deadlock(fullest->waiters.front(),
                  fmt::format("waits for phase {} of {}, which gets only {} of its {} arrivals", fullest->phases_ended,
                              fullest->name, fullest->phase.arrivals, fullest->count))
      .help("check the count, and the parity: a new mbarrier passes 1 at once, and 0 when its first phase ends");
}

Finding at_named_barrier(const ThreadBlock& block) {
  for (const auto& [id, barrier] : block.named_barriers) {
    if (barrier.waiters.empty()) continue;
    return deadlock(barrier.waiters.front(), fmt::format("waits at barrier {}, which gets only {} of its {} threads",
                                                         id, barrier.arrived, barrier.expected));
  }
  return std::nullopt;
}

Finding at_block_barrier(const ThreadBlock& block) {
  const Warp* const warp = find_warp(block, [](const Warp& each) { return each.living != each.members; });
  if (block.at_barrier == 0 || !warp) return std::nullopt;
  return KernelFault(block.grid.code.sites[block.barrier],
                     "divergent barrier: {} waits at this barrier, but {} ends without reaching it",
                     thread_at_barrier(block), thread_text(*warp, warp->members & ~warp->living))
      .help(kReachTogether);
}

Finding at_cluster_barrier(const ThreadBlock& block) {
  const std::vector<Waiter>& waiters = block.cluster.barrier.waiters;
  if (waiters.empty()) return std::nullopt;
  return deadlock(waiters.front(), "waits at its cluster's barrier, which not all of its threads reach");
}

}  // namespace

KernelFault other_barrier(const Culprit& culprit) {
  const ThreadBlock& block = culprit.warp.block;
  return fault(culprit, "divergent barrier",
               fmt::format("waits at this barrier, but {} waits at another", thread_at_barrier(block)))
      .note(block.grid.code.sites[block.barrier], "the other is here")
      .help(kReachTogether);
}

KernelFault barrier_zero_in_use(const Culprit& culprit, Position other) {
  return fault(culprit, "divergent barrier", "comes to barrier 0 while other threads use it")
      .note(culprit.warp.grid.code.sites[other], "they use it here")
      .help("`cta_sync` is barrier 0, so number the named barriers from 1");
}

KernelFault stuck(const Cluster& cluster, int64_t unstarted_blocks) {
  for (const ThreadBlock& block : cluster.blocks) {
    if (Finding found = in_loop(block, unstarted_blocks)) return *found;
  }
  for (const auto look : {for_registers, at_meeting, at_wgmma, for_bytes, at_block_barrier, for_arrivals,
                          at_named_barrier, at_cluster_barrier}) {
    for (const ThreadBlock& block : cluster.blocks) {
      if (Finding found = look(block)) return *found;
    }
  }
  const Grid& grid = cluster.blocks.front().grid;
  ensure(!grid.barrier.waiters.empty(), "a thread that cannot go on waits for something");
  const auto& [warp, group] = grid.barrier.waiters.front();
  return fault({*warp, 0, group.position}, "deadlock",
               fmt::format("waits at the grid's barrier, which only {} of its {} blocks reach", grid.barrier.arrived,
                           volume(grid.config.grid)));
}

}  // namespace treadle::simulate
