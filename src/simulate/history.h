// Finds races. For each piece of memory it keeps the accesses that a later one may conflict with.
//
// Two accesses race unless both read, both are atomic, or one is ordered before the other. Writes of one value are
// the exception: they count as a single write, so a thread may read once it is ordered after any of them.

#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "simulate/clock.h"
#include "simulate/code.h"

namespace treadle::simulate {

/// One instruction's access by some threads.
struct Access {
  Epoch when;
  AccessKind kind;
  Position position;
};

/// What comes before an access.
struct Viewpoint {
  const Clock& clock;
  Epoch issuer;  ///< all that these threads have done themselves
  Proxy proxy = Proxy::generic;

  /// The lanes of an earlier access that do not.
  Lanes unordered(Epoch earlier, AccessKind kind) const {
    if (proxy != Proxy::generic && kind != AccessKind::read && is_generic(earlier.channel)) {
      earlier.proxy = proxy;
    } else if (earlier.channel == Channel::threads && earlier.block == issuer.block && earlier.warp == issuer.warp) {
      earlier.lanes &= ~issuer.lanes;
    }
    return earlier.lanes == 0 ? 0 : clock.behind(earlier);
  }
};

class History {
 public:
  /// `is_sealed` says which blocks have ended, and never told another what they did. It may be shorter than the grid.
  explicit History(const std::vector<bool>& is_sealed) : is_sealed_(is_sealed) {}

  /// Records one thread's access of `bytes` bytes, a power of two, at a multiple of that. A write gives what is in
  /// the memory now, and what will be. Returns an access that it races with, if there is one.
  std::optional<Access> record(const Access& access, const Viewpoint& view, int64_t start, int bytes,
                               const std::byte* before = nullptr, const std::byte* after = nullptr);

  /// What the threads that made an atomic access at `start` had released by a fence.
  Clock& released_at(int64_t start) { return released_[start]; }
  bool has_releases() const { return !released_.empty(); }

  void clear();

 private:
  using Link = uint32_t;  // a place in `entries_`; 0 ends a list

  /// An `Access`, packed.
  struct Entry {
    uint32_t block;
    Lanes lanes;
    Time time;
    Position position : 24;
    uint32_t warp : 5;
    AccessKind kind : 2;
    bool is_overwritten : 1;  ///< it came before the present value was first written
    Channel channel;
    Link next;

    Epoch when() const { return {block, warp, lanes, time, channel}; }
  };

  /// A cell is as large as the smallest access to its page so far.
  struct Page {
    int cell_bytes = 0;
    std::vector<Link> cells;
  };

  Page& page_for(int64_t start, int bytes);
  Link copy_list(Link first);
  Link add(const Entry& entry);
  void remove(Link& link);

  std::optional<Access> record_use(Link& cell, const Access& access, const Viewpoint& view);
  std::optional<Access> record_write(Link& cell, const Viewpoint& view, bool keeps_value);
  void insert(Link& cell, const Access& access, const Viewpoint& view);

  const std::vector<bool>& is_sealed_;
  std::vector<Page> pages_;
  std::vector<Entry> entries_ = std::vector<Entry>(1);
  Link free_ = 0;
  std::unordered_map<int64_t, Clock> released_;
};

}  // namespace treadle::simulate
