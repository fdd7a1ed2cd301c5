// The state of one launch.
//
// Every thread has a position of its own, and waits only where the program says so. Threads of a warp that are at the
// same position take a step together, which is quick, and is how a GPU forms requests to memory. It orders nothing:
// races are found from the clocks alone.

#pragma once

#include <deque>
#include <optional>

#include "runtime/kernel.h"
#include "simulate/device.h"
#include "simulate/history.h"
#include "simulate/traffic.h"
#include "simulate/waiting.h"

namespace treadle::simulate {

struct Register {
  Values values{};
  Lanes flawed = 0;
  std::vector<Flaw> flaws;  ///< by lane, once any has been flawed

  Flaw flaw(int lane) const { return has_lane(flawed, lane) ? flaws[lane] : Flaw(); }

  void set(Lanes lanes, uint64_t value) {
    for_each_lane(lanes, [&](int lane) { values[lane] = value; });
    flawed &= ~lanes;
  }

  void set_flaw(int lane, Flaw flaw) {
    flawed &= ~only(lane);
    if (flaw.bits == 0) return;
    flawed |= only(lane);
    flaws.resize(kWarpSize);
    flaws[lane] = std::move(flaw);
  }
};

struct Grid;
struct Cluster;
struct ThreadBlock;

/// A stretch of memory, as the accesses to one `Storage` see it.
struct Memory {
  std::byte* data = nullptr;
  Content* contents = nullptr;   ///< for each byte. Null: all hold values
  FlawedBytes* flaws = nullptr;  ///< null: this is a result, which must take no flaw
  History* history = nullptr;    ///< null: no two threads can conflict here
  int64_t start = 0;             ///< of the storage, within those four
  int64_t end = 0;
  int64_t lane_stride = 0;       ///< how far each lane's own copy is from the last
  ThreadBlock* owner = nullptr;  ///< of shared memory
};

/// The address that a kernel sees for the first byte of its shared memory. The GPU keeps those before it.
inline constexpr int64_t kReservedSharedBytes = 1 << 10;

struct Warp {
  Warp(ThreadBlock& block, uint32_t number);

  ThreadBlock& block;
  Grid& grid;
  uint32_t number;
  Lanes members;  ///< all but in a block's last warp

  std::vector<Register> registers;
  std::vector<std::byte> local;
  std::vector<Content> local_contents;
  FlawedBytes local_flaws;

  // Each living lane is in one of these, or suspected (see `Grid::suspicion`).
  Lanes living = 0;
  std::vector<Group> ready;    ///< furthest first
  std::vector<Group> paused;   ///< in a `while` loop, to let others run
  std::vector<Group> waiting;  ///< until another thread wakes them
  Lanes at_barrier = 0;
  Lanes at_meeting = 0;
  PerLane<Position> meetings{};

  PerLane<Clock> clocks;
  // A fence is sequentially consistent, so it counts even if a barrier and another thread's atomic follow it, or come
  // before it. Barriers therefore share these two as well.
  PerLane<Clock> released;  ///< by the thread's last fence, for its atomics to pass on
  PerLane<Clock> observed;  ///< by its atomics, for its next fence to take in

  std::map<Channel, PerLane<std::vector<Time>>> commits;  ///< of the groups of copies that have not been waited for
  Wgmmas wgmmas;
  Lanes in_cluster_phase = 0;     ///< have arrived at the cluster's barrier, which waits for others
  Lanes after_cluster_phase = 0;  ///< had arrived when it last had them all, and have yet to wait
  int64_t register_limit = 0;

  uint64_t changes_seen = 0;  ///< `Grid::changes`, at the last end of a `while` loop's body
  uint64_t laps = 0;

  /// Makes the lanes ready, together with any that are there already.
  void resume(Position position, Lanes lanes);
  Waiter suspend(Group group);
  Epoch epoch(Lanes lanes, Channel channel = Channel::threads) const;
};

struct ThreadBlock {
  ThreadBlock(Grid& grid, Cluster& cluster);

  Grid& grid;
  Cluster& cluster;
  uint32_t number = 0;
  Time now = 1;
  bool has_released = false;

  std::vector<std::byte> shared;
  std::vector<Content> shared_contents;
  FlawedBytes shared_flaws;
  History history;
  std::deque<Warp> warps;

  int64_t at_barrier = 0;  ///< how many threads
  Position barrier = 0;
  std::map<int64_t, Gathering> named_barriers;
  std::map<int64_t, Mbarrier> mbarriers;  ///< by address

  int64_t spare_registers = 0;  ///< for each lane of a warp
  std::vector<Waiter> short_of_registers;

  /// The accesses to its shared memory that may outlast its own threads: the latest from each source.
  std::map<std::tuple<uint64_t, uint32_t, Lanes, Position>, Access> visits;
};

/// Blocks that start together, and stay until all have ended. A kernel with no clusters has one for each block.
struct Cluster {
  explicit Cluster(Grid& grid);

  std::deque<ThreadBlock> blocks;  ///< by rank
  Gathering barrier;
  Knowledge last_phase;  ///< of the barrier
};

inline Epoch Warp::epoch(Lanes lanes, Channel channel) const {
  return {block.number, number, lanes, block.now, channel};
}

inline int64_t volume(const std::array<int64_t, 3>& sides) { return sides[0] * sides[1] * sides[2]; }

struct Grid {
  const Code& code;
  const runtime::LaunchConfig& config;
  std::span<const uint64_t> arguments;

  std::vector<Memory> parameters;
  std::vector<bool> is_sealed;   ///< by block: see `History`
  std::vector<Traffic> traffic;  ///< for each instruction, if it is wanted

  /// Counts the writes that changed a value. While it stands still, a `while` loop is only waiting.
  uint64_t changes = 0;
  uint64_t steps = 0;
  uint64_t cycles = 0;  ///< what a kernel reads as the time
  Gathering barrier;

  /// The first use of what was read from unwritten memory that others share. Its group stops, and the others go on: if
  /// one of them was meant to write there first, the real fault is a race.
  std::optional<KernelFault> suspicion;

  int64_t threads_per_block() const { return volume(config.block); }
};

/// One thread, at one instruction.
struct Culprit {
  const Warp& warp;
  int lane;
  Position position;

  /// Of a register that holds an int64, or an int32.
  int64_t wide(RegisterId id) const { return static_cast<int64_t>(warp.registers[id].values[lane]); }
  int64_t narrow(RegisterId id) const { return static_cast<int32_t>(wide(id)); }
};

/// Thrown to stop a group that has raised a suspicion.
struct Suspected {};

/// The x, y and z of the `number`th block or thread.
inline std::array<int64_t, 3> coordinates(int64_t number, const std::array<int64_t, 3>& extents) {
  return {number % extents[0], number / extents[0] % extents[1], number / extents[0] / extents[1]};
}

// grid.cpp
/// Runs every block to its end, or throws KernelFault.
void run(Grid& grid);
/// Called wherever a launch may go on for long, so that the user can stop it.
void allow_interrupt(Grid& grid);

// step.cpp
/// Runs the warp until none of its threads is ready.
void run(Warp& warp);

// memory.cpp
void execute(Warp& warp, const op::Transfer& transfer, Group group);
void execute(Warp& warp, const op::Atomic& atomic, Group group);
void execute(Warp& warp, const op::SharedAddress& step, Group group);

// synchronize.cpp
void arrive_at_barrier(Warp& warp, Group group);
void arrive_at_meeting(Warp& warp, Group group);
void leave(Warp& warp, Lanes lanes);
void fence(Warp& warp, Lanes lanes);

// These return the lanes that go on at once. The others have been suspended.

// barriers.cpp
Lanes execute(Warp& warp, const op::NamedBarrier& step, Group group);
Lanes execute(Warp& warp, const op::ClusterArrive& step, Group group);
Lanes execute(Warp& warp, const op::ClusterWait& step, Group group);
Lanes execute(Warp& warp, const op::GridBarrier& step, Group group);
Lanes execute(Warp& warp, const op::LimitRegisters& step, Group group);
/// Ends the phase of the cluster's barrier, if all living threads have arrived.
void settle_barrier(Cluster& cluster);

// mbarrier.cpp
Lanes execute(Warp& warp, const op::UseMbarrier& step, Group group);

// copies.cpp
Lanes execute(Warp& warp, const op::CommitCopies& step, Group group);
Lanes execute(Warp& warp, const op::AwaitCopies& step, Group group);
Lanes execute(Warp& warp, const op::ProxyFence& step, Group group);
Lanes execute(Warp& warp, const op::BulkCopy& step, Group group);
Lanes execute(Warp& warp, const op::TensorCopy& step, Group group);

// tensor_cores.cpp
Lanes execute(Warp& warp, const op::MoveMatrices& step, Group group);
Lanes execute(Warp& warp, const op::Multiply& step, Group group);
Lanes execute(Warp& warp, const op::MultiplyAsync& step, Group group);
Lanes execute(Warp& warp, const op::OrderWgmmas& step, Group group);

}  // namespace treadle::simulate
