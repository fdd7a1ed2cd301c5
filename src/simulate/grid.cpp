// Decides which cluster runs. One at a time is enough, and keeps the memory small, unless it waits for another. Then
// more are started, up to as many as the GPU would hold at once.

#include <algorithm>
#include <list>

#include "simulate/faults.h"
#include "simulate/kernel.h"
#include "simulate/memory.h"

namespace treadle::simulate {
namespace {

// Of one of an H100's processors.
constexpr int64_t kMostBlocks = 32;
constexpr int64_t kMostWarps = 64;
constexpr int64_t kSharedBytes = 228 << 10;
constexpr int64_t kRegistersPerLane = 2048;
constexpr int64_t kMostRegisters = 256;

/// Blocks that have changed memory for so many rounds, with none ending, may be waiting all the same.
constexpr int kRoundsPerStart = 16;
/// After so many rounds in which nothing changed, nothing ever will.
constexpr int kHopelessRounds = 64;
constexpr uint64_t kStepsPerInterruptCheck = 1 << 14;

std::atomic<InterruptCheck> interrupt_check = nullptr;

int64_t warps_per_block(const Grid& grid) { return (grid.threads_per_block() + kWarpSize - 1) / kWarpSize; }
int64_t shared_bytes(const Grid& grid) { return grid.code.dynamic_shared_start + grid.config.dynamic_shared_bytes; }

int64_t most_resident_blocks(const Grid& grid) {
  const int64_t by_memory = kSharedBytes / (shared_bytes(grid) + kReservedSharedBytes);
  return gpu_properties().processors *
         std::clamp<int64_t>(std::min(kMostWarps / warps_per_block(grid), by_memory), 1, kMostBlocks);
}

void start(ThreadBlock& block, uint32_t number) {
  Grid& grid = block.grid;
  if (number >= grid.is_sealed.size()) grid.is_sealed.resize(size_t{number} + 1);
  block.number = number;
  block.now = 1;
  block.has_released = false;
  block.at_barrier = 0;
  block.named_barriers.clear();
  block.mbarriers.clear();
  block.spare_registers = 0;
  block.short_of_registers.clear();
  block.visits.clear();
  block.history.clear();
  std::ranges::fill(block.shared_contents, Content::nothing);
  const std::array<int64_t, 3> place = coordinates(number, grid.config.grid);
  for (Warp& warp : block.warps) {
    for (const auto& [id, axis] : grid.code.thread_indices) {
      if (is_block_axis(axis)) warp.registers[id].values.fill(place[static_cast<int>(axis)]);
    }
    for_each_lane(warp.members, [&](int lane) { warp.clocks[lane] = warp.released[lane] = warp.observed[lane] = {}; });
    warp.living = warp.members;
    warp.waiting.clear();
    warp.at_barrier = warp.at_meeting = warp.in_cluster_phase = warp.after_cluster_phase = 0;
    warp.commits.clear();
    warp.wgmmas = {.uses = std::vector<Wgmmas::Use>(grid.code.has_wgmma ? grid.code.local_bytes : 0)};
    warp.register_limit = std::min(kRegistersPerLane / warps_per_block(grid) / 8 * 8, kMostRegisters);
    warp.resume(0, warp.members);
  }
}

void start(Cluster& cluster, int64_t number) {
  const Grid& grid = cluster.blocks.front().grid;
  const std::array<int64_t, 3>& blocks = grid.config.grid;
  const std::array<int64_t, 3>& sides = grid.code.cluster;
  const auto corner = coordinates(number, {blocks[0] / sides[0], blocks[1] / sides[1], blocks[2] / sides[2]});
  for (int64_t rank = 0; rank < std::ssize(cluster.blocks); ++rank) {
    const std::array<int64_t, 3> within = coordinates(rank, sides);
    int64_t block = 0;
    for (int axis = 2; axis >= 0; --axis) block = (block * blocks[axis]) + (corner[axis] * sides[axis]) + within[axis];
    start(cluster.blocks[rank], block);
  }
  cluster.barrier = {};
}

bool any_warp(const Cluster& cluster, const auto& holds) {
  return std::ranges::any_of(cluster.blocks,
                             [&](const ThreadBlock& block) { return std::ranges::any_of(block.warps, holds); });
}

void for_each_warp(Cluster& cluster, const auto& action) {
  for (ThreadBlock& block : cluster.blocks) std::ranges::for_each(block.warps, action);
}

/// Runs the cluster until all of its threads have ended or wait. Returns whether it needs another turn.
bool take_turn(Grid& grid, Cluster& cluster) {
  for_each_warp(cluster, [&](Warp& warp) {
    for (const auto& [position, lanes] : std::exchange(warp.paused, {})) {
      warp.resume(std::get<op::Repeat>(grid.code.instructions[position]).target, lanes);
    }
  });
  while (any_warp(cluster, [](const Warp& warp) { return !warp.ready.empty(); })) {
    for_each_warp(cluster, [](Warp& warp) { run(warp); });
  }
  if (any_warp(cluster, [](const Warp& warp) { return !warp.paused.empty(); })) return true;
  if (any_warp(cluster, [](const Warp& warp) { return warp.living != 0; })) {
    if (!grid.barrier.waiters.empty()) return true;
    if (!grid.suspicion) throw stuck(cluster, 0);
  }
  const bool has_released = std::ranges::any_of(cluster.blocks, &ThreadBlock::has_released);
  for (const ThreadBlock& block : cluster.blocks) {
    if (!grid.suspicion) require_visits_ended(block);
    grid.is_sealed[block.number] = !has_released;
  }
  return false;
}

void run_clusters(Grid& grid) {
  const int64_t size = volume(grid.code.cluster);
  const int64_t count = volume(grid.config.grid) / size;
  const int64_t capacity = most_resident_blocks(grid) / size;
  if (grid.config.is_cooperative && count > capacity) {
    throw DeviceError("kernel `{}` has a barrier for all of its {} blocks, but the GPU holds only {} at once",
                      grid.code.kernel.name, count * size, capacity * size)
        .help("launch fewer blocks, and give each a loop");
  }
  std::list<Cluster> resident;
  std::list<Cluster> spare;
  int64_t started = 0;
  int64_t wanted = grid.config.is_cooperative ? count : 1;
  for (int waiting_rounds = 0, idle_rounds = 0; started < count || !resident.empty();) {
    while (std::ssize(resident) < wanted && started < count) {
      if (spare.empty()) spare.emplace_back(grid);
      resident.splice(resident.end(), spare, spare.begin());
      start(resident.back(), started++);
      idle_rounds = 0;
    }
    const uint64_t changes = grid.changes;
    const size_t running = resident.size();
    for (auto cluster = resident.begin(); cluster != resident.end();) {
      allow_interrupt(grid);
      const auto turn = cluster++;
      if (!take_turn(grid, *turn)) spare.splice(spare.begin(), resident, turn);
    }
    if (resident.size() < running) {
      waiting_rounds = idle_rounds = 0;
      continue;
    }
    idle_rounds = grid.changes == changes ? idle_rounds + 1 : 0;
    if (idle_rounds == kHopelessRounds) throw stuck(resident.front(), (count - started) * size);
    if (idle_rounds > 0 || ++waiting_rounds % kRoundsPerStart == 0) wanted = std::min(2 * wanted, capacity);
  }
}

}  // namespace

Warp::Warp(ThreadBlock& block, uint32_t number)
    : block(block),
      grid(block.grid),
      number(number),
      members(lanes_where(kAllLanes, [&](int lane) { return number * kWarpSize + lane < grid.threads_per_block(); })),
      registers(grid.code.registers),
      local(grid.code.local_bytes * std::popcount(members)),
      local_contents(local.size()) {
  const Code& code = grid.code;
  for (const auto& [id, bits] : code.constants) registers[id].values.fill(bits);
  for (const auto& [id, parameter] : code.scalar_parameters) {
    const int unused_bits = 64 - code.kernel.parameters[parameter].var.type().bits;
    registers[id].values.fill(grid.arguments[parameter] << unused_bits >> unused_bits);
  }
  for (const auto& [id, axis] : code.thread_indices) {
    if (is_block_axis(axis)) continue;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      registers[id].values[lane] =
          coordinates((number * kWarpSize) + lane, grid.config.block)[static_cast<int>(axis) % 3];
    }
  }
}

ThreadBlock::ThreadBlock(Grid& grid, Cluster& cluster)
    : grid(grid),
      cluster(cluster),
      shared(shared_bytes(grid)),
      shared_contents(shared.size()),
      history(grid.is_sealed) {
  for (uint32_t warp = 0; warp < warps_per_block(grid); ++warp) warps.emplace_back(*this, warp);
}

Cluster::Cluster(Grid& grid) {
  for (int64_t rank = 0; rank < volume(grid.code.cluster); ++rank) blocks.emplace_back(grid, *this);
}

void run(Grid& grid) {
  try {
    run_clusters(grid);
  } catch (const KernelFault&) {
    if (!grid.suspicion) throw;  // otherwise this fault may only follow from that thread having stopped
  }
  if (grid.suspicion) throw KernelFault(*grid.suspicion);
}

void allow_interrupt(Grid& grid) {
  if (++grid.steps % kStepsPerInterruptCheck != 0) return;
  if (const InterruptCheck check = interrupt_check) check();
}

void set_interrupt_check(InterruptCheck check) { interrupt_check = check; }

}  // namespace treadle::simulate
