// What threads wait at, and what they learn there.

#pragma once

#include <optional>

#include "simulate/history.h"

namespace treadle::simulate {

struct Warp;

/// Threads of a warp that are at one position.
struct Group {
  Position position;
  Lanes lanes;
};

struct Waiter {
  Warp* warp;
  Group group;

  /// They go on after their instruction.
  void wake() const;
};

/// What some threads have done and known, on its way to others.
class Knowledge {
 public:
  void take_from(Warp& warp, Lanes lanes);
  void add(const Epoch& epoch) { clocks_[0] = clocks_[0].joined(Clock(epoch)); }
  void give_to(Warp& warp, Lanes lanes) const;
  const Clock& clock() const { return clocks_[0]; }

 private:
  std::array<Clock, 3> clocks_;  // those that a `Warp` has for each lane
};

Clock known_to_any(const Warp& warp, Lanes lanes);

/// A barrier that is filling.
struct Gathering {
  int64_t expected = 0;
  int64_t arrived = 0;
  Position first_arrival = 0;
  Knowledge knowledge;
  std::vector<Waiter> waiters;
};

/// A phase ends once it has all of its arrivals, and the bytes of copies that those announced.
struct Mbarrier {
  struct Phase {
    int64_t arrivals = 0;
    int64_t expected_bytes = 0;
    int64_t copied_bytes = 0;
    std::optional<Position> announcement;  ///< the last of bytes
  };

  std::string name;
  Epoch now{};  ///< of the copies that count in this phase. Its time goes on when the barrier is initialised again
  int64_t count = 0;
  int64_t phases_ended = 0;
  Phase phase;
  Phase last_phase;
  Position last_step = 0;  ///< the arrival or the copy that ended it

  Knowledge gathered;
  Knowledge published;  ///< by the last phase
  std::vector<Waiter> waiters;
  std::map<uint32_t, Access> sightings;  ///< each warp's first wait for the last phase
};

/// A warp's part in the `wgmma`s of its warpgroup, which are numbered from 1 and end in order.
struct Wgmmas {
  /// Of a byte of local memory.
  struct Use {
    uint64_t number = 0;  ///< of the last `wgmma` that used it
    Position wgmma = 0;
    bool is_sum = false;
    std::optional<Position> store;  ///< the thread's own last one
    uint64_t fences_before_store = 0;
  };

  struct Batch {
    uint64_t last;
    Knowledge knowledge;
  };

  std::vector<Use> uses;
  uint64_t fences = 0;
  uint64_t started = 0;
  uint64_t ended = 0;
  Knowledge latest;  ///< what the end of the last one tells
  std::vector<Batch> committed;
};

}  // namespace treadle::simulate
