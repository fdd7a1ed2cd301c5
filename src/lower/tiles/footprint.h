// Where the elements of a region lie: at which addresses, or in which threads' registers.

#pragma once

#include "ir/operators.h"
#include "ir/tile_layouts.h"
#include "lower/tiles/context.h"

namespace treadle::tiles {

/// A digit of an index along one axis. Each step of it adds `weight` to the index.
struct Step {
  int64_t weight;
  int64_t extent;
  int64_t stride;
  bool picks_thread = false;

  bool operator==(const Step&) const = default;
};

/// Least significant first.
using Steps = std::vector<Step>;

/// The steps that count from `low` up to `high`, cut where need be. Nothing if they cannot be cut there.
std::optional<Steps> between(const Steps& steps, int64_t low, int64_t high);
Steps thread_steps(Steps steps);
/// The stride from `low` up to `high`, if there is just one and it is in memory. It is 0 if the two are equal.
std::optional<int64_t> stride_between(const Steps& steps, int64_t low, int64_t high);
/// Each sum of steps, in rising order: as an index with `&Step::weight`, or as a place with `&Step::stride`.
std::vector<int64_t> offsets_of(const Steps& steps, int64_t Step::* size);

/// The region that a call of `tile_region` names.
Region region_of(const Expr& operand);
std::vector<Expr> start_of(const Region& region);
/// What may be assumed of a region in shared memory. It shows that addresses do not wrap, whatever its indices are.
Expr starts_inside(const Region& region, const Context& context);
/// As a script would write it.
std::string to_string(const Region& region);

/// A view of all of the buffer's memory, or of this thread's share of it, with no layout.
Buffer plain_view(const Buffer& buffer);

class Footprint {
 public:
  /// Nothing unless the region has a constant size, and its elements lie alike wherever it starts.
  static std::optional<Footprint> of(const Region& region, Context& context);

  const Buffer& buffer() const { return buffer_; }
  const Layout& layout() const { return layout_; }
  const Steps& steps(size_t axis) const { return steps_[axis]; }

  /// Where an element is in `plain_view`, before any swizzle.
  Expr address(const std::vector<Expr>& indices) const { return place(indices, false) + layout_.offset; }
  /// Of those that hold the start of the region.
  Expr first_thread() const { return place(start_, true) + layout_.first_thread; }
  Steps replicas() const;

 private:
  Expr place(const std::vector<Expr>& indices, bool of_threads) const;

  Buffer buffer_;
  Layout layout_;
  AxisDigits digits_;
  std::vector<Expr> start_;
  std::vector<Steps> steps_;
};

/// The running thread's place among those whose registers hold a region.
class Holder {
 public:
  Holder(const Footprint& footprint, Context& context);

  /// Whether it holds any of the region, and whether that is the first copy. Nothing means yes.
  const Expr& holds() const { return holds_; }
  const Expr& has_first_copy() const { return has_first_copy_; }
  /// What the steps that pick threads add to the indices of this thread's elements.
  Expr index_part(const Steps& steps) const;
  /// Whether a step that picks threads changes some bits of the lane's number, and no others.
  bool is_bits_of_lane(const Step& step, Context& context) const;
  /// Throws ProgramError if the guards stop a thread of the group that holds a copy, or the first copy.
  void require_arrival(ThreadGroup group, bool of_every_copy, Context& context) const;

 private:
  Expr digit(const Step& step) const;

  Buffer buffer_;
  Expr first_;           // of the threads that hold the region
  Expr thread_;          // counted from that
  Steps coarse_;         // all that pick threads, largest stride first
  Expr holds_anywhere_;  // also where the guards do not hold
  Expr holds_;
  Expr has_first_copy_;
};

/// Whether two footprints count their threads alike, and start at the same one.
bool start_together(const Footprint& a, const Footprint& b, Context& context);

}  // namespace treadle::tiles
