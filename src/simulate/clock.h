// Vector clocks: which accesses of other threads are certain to have happened before a thread's next one.

#pragma once

#include <memory>
#include <vector>

#include "simulate/lanes.h"

namespace treadle::simulate {

/// Each block counts from 1, and moves on whenever one of its threads tells others what it has done.
using Time = uint32_t;

/// Who makes an access: a thread itself, or something that it starts, which is then like a thread of its own. The data
/// moves at once, but others are ordered after that only by the wait that belongs to the channel.
enum class Channel : uint16_t {
  threads,
  cp_async,
  bulk_reads,   ///< of copies to global memory
  bulk_writes,  ///< likewise
  wgmma,
  first_mbarrier  ///< each has a channel for the copies that count on it, whose time is its phase
};

/// Bulk copies and `wgmma` reach memory by another way, and see an ordinary write only after a fence for its space.
enum class Proxy : uint8_t { generic, async_shared, async_global };

constexpr bool is_generic(Channel channel) { return channel <= Channel::cp_async; }

/// All that some threads of one block did on one channel until `time`.
struct Epoch {
  static constexpr uint32_t kEveryWarp = 32;

  uint32_t block;
  uint32_t warp;
  Lanes lanes;
  Time time;
  Channel channel = Channel::threads;
  Proxy proxy = Proxy::generic;  ///< that is certain to see it

  /// Only times on one timeline can be compared.
  uint64_t timeline() const {
    return uint64_t{block} << 24 | static_cast<uint64_t>(channel) << 8 | static_cast<uint64_t>(proxy);
  }

  bool operator==(const Epoch&) const = default;
};

/// A time for every thread of the grid, stored as the epochs that give those times. So after a barrier, a clock is one
/// epoch, which all of the block's threads share. It is immutable, and cheap to copy.
class Clock {
 public:
  Clock() = default;
  explicit Clock(const Epoch& epoch) : epochs_(std::make_shared<Epochs>(1, epoch)) {}

  explicit operator bool() const { return epochs_ != nullptr; }
  bool same_as(const Clock& other) const { return epochs_ == other.epochs_; }

  /// Those of the epoch's lanes for which this clock has not reached its time. The epoch is of one warp.
  Lanes behind(const Epoch& epoch) const;

  bool has_heard_from(uint32_t block) const;

  /// The later of the two times for each thread.
  Clock joined(const Clock& other) const;

  /// The same, and what it knows of the generic proxy is known to `proxy` too.
  Clock fenced(Proxy proxy) const;

 private:
  using Epochs = std::vector<Epoch>;  // by timeline, then latest first

  std::shared_ptr<const Epochs> epochs_;
};

}  // namespace treadle::simulate
