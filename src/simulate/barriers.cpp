// The barriers that count arrivals: a block's named ones, a cluster's and a grid's. And the wait for registers.

#include <algorithm>

#include "simulate/faults.h"

namespace treadle::simulate {
namespace {

constexpr int kNamedBarriers = 16;

void release(const Gathering& barrier) {
  for (const Waiter& waiter : barrier.waiters) {
    barrier.knowledge.give_to(*waiter.warp, waiter.group.lanes);
    waiter.wake();
  }
}

bool take_registers(Warp& warp, Position position) {
  const int64_t count = std::get<op::LimitRegisters>(warp.grid.code.instructions[position]).count;
  if (count - warp.register_limit > warp.block.spare_registers) return false;
  warp.block.spare_registers -= count - std::exchange(warp.register_limit, count);
  return true;
}

}  // namespace

Lanes execute(Warp& warp, const op::NamedBarrier& step, Group group) {
  require_lanes(warp, group, warp.living, step.waits ? Intrinsic::named_sync : Intrinsic::named_arrive);
  for (const RegisterId id : {step.id, step.threads}) require_defined(warp, id, group);
  ThreadBlock& block = warp.block;
  const Culprit culprit{warp, first_lane(group.lanes), group.position};
  const int64_t id = culprit.narrow(step.id);
  const int64_t threads = culprit.narrow(step.threads);
  if (id < 0 || id >= kNamedBarriers || threads <= 0 || threads % kWarpSize != 0) {
    throw fault(culprit, "invalid operand", fmt::format("names barrier {}, for {} threads", id, threads))
        .help("a block has barriers 0 to 15, and they count whole warps");
  }
  if (id == 0 && block.at_barrier != 0) throw barrier_zero_in_use(culprit, block.barrier);
  Gathering& barrier = block.named_barriers.try_emplace(id, Gathering{threads, 0, group.position}).first->second;
  if (barrier.expected != threads) {
    throw fault(culprit, "divergent barrier",
                fmt::format("counts {} threads at barrier {}, but another counts {}", threads, id, barrier.expected))
        .note(warp.grid.code.sites[barrier.first_arrival], "the other is here");
  }
  barrier.knowledge.take_from(warp, group.lanes);
  if (step.waits) barrier.waiters.push_back(warp.suspend(group));
  barrier.arrived += kWarpSize;
  if (barrier.arrived == threads) release(block.named_barriers.extract(id).mapped());
  return step.waits ? 0 : group.lanes;
}

Lanes execute(Warp& warp, const op::ClusterArrive& /*step*/, Group group) {
  if (const Lanes again = group.lanes & (warp.in_cluster_phase | warp.after_cluster_phase)) {
    throw fault({warp, first_lane(again), group.position}, "divergent barrier",
                "arrives at its cluster's barrier again, with no wait since the last time");
  }
  Cluster& cluster = warp.block.cluster;
  warp.in_cluster_phase |= group.lanes;
  cluster.barrier.arrived += std::popcount(group.lanes);
  cluster.barrier.knowledge.take_from(warp, group.lanes);
  settle_barrier(cluster);
  return group.lanes;
}

Lanes execute(Warp& warp, const op::ClusterWait& /*step*/, Group group) {
  if (const Lanes absent = group.lanes & ~(warp.in_cluster_phase | warp.after_cluster_phase)) {
    throw fault({warp, first_lane(absent), group.position}, "deadlock",
                "waits at its cluster's barrier, at which it has not arrived");
  }
  Cluster& cluster = warp.block.cluster;
  const Lanes going = group.lanes & warp.after_cluster_phase;
  warp.after_cluster_phase &= ~going;
  cluster.last_phase.give_to(warp, going);
  if (going != group.lanes) cluster.barrier.waiters.push_back(warp.suspend({group.position, group.lanes & ~going}));
  return going;
}

void settle_barrier(Cluster& cluster) {
  if (cluster.barrier.arrived == 0) return;
  for (const ThreadBlock& block : cluster.blocks) {
    if (std::ranges::any_of(block.warps, [](const Warp& warp) { return (warp.living & ~warp.in_cluster_phase) != 0; }))
      return;
  }
  for (ThreadBlock& block : cluster.blocks) {
    for (Warp& warp : block.warps) warp.after_cluster_phase = std::exchange(warp.in_cluster_phase, 0);
  }
  for (const Waiter& waiter : cluster.barrier.waiters) waiter.warp->after_cluster_phase &= ~waiter.group.lanes;
  cluster.last_phase = cluster.barrier.knowledge;
  release(std::exchange(cluster.barrier, {}));
}

Lanes execute(Warp& warp, const op::GridBarrier& /*step*/, Group group) {
  if (warp.number != 0 || !has_lane(group.lanes, 0)) return group.lanes;
  Grid& grid = warp.grid;
  ++grid.changes;
  warp.block.has_released = true;
  grid.barrier.knowledge.take_from(warp, only(0));
  grid.barrier.waiters.push_back(warp.suspend({group.position, only(0)}));
  if (++grid.barrier.arrived == volume(grid.config.grid)) release(std::exchange(grid.barrier, {}));
  return group.lanes & ~only(0);
}

Lanes execute(Warp& warp, const op::LimitRegisters& /*step*/, Group group) {
  require_lanes(warp, group, warp.living, Intrinsic::set_register_limit);
  std::vector<Waiter>& waiters = warp.block.short_of_registers;
  waiters.insert(waiters.begin(), warp.suspend(group));  // first, as it may give some back
  for (const Waiter& waiter : std::exchange(waiters, {})) {
    if (take_registers(*waiter.warp, waiter.group.position)) {
      waiter.wake();
    } else {
      waiters.push_back(waiter);
    }
  }
  return 0;
}

}  // namespace treadle::simulate
