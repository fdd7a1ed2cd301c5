// Spells out each `all_reduce` in shuffles and, where a group of threads spans warps, shared memory.
//
//   all_reduce(x, threadIdx.x)     =>     for d in 1, 2, 4, 8, 16: x += shuffle_down(x, d)
//                                         if lane == 0: partial[warp] = x
//                                         cta_sync()
//                                         x = partial[0] + partial[1] + ...
//
// With no shuffles, a few threads each combine a run of the values in shared memory, and all then combine the runs.
// A group may have any number of threads, and start anywhere in a warp. Totals are combined in the order of the
// threads, and only with those of their own group, so no identity is needed and every run gives the same bits.
// Needs: flat buffers, and launches.

#include <algorithm>
#include <bit>
#include <cmath>

#include "arith/reducer.h"
#include "ir/all_reduce.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/passes.h"
#include "lower/threads.h"

namespace treadle {
namespace {

/// With more warps in a group, shuffles combine their totals faster than each thread can alone.
constexpr int64_t kMostWarpsReadInTurn = 4;
/// With more threads in a group and no shuffles, a second barrier costs less than each thread reading every value.
constexpr int64_t kMostThreadsReadInTurn = 16;

/// A number in a mixed radix, lowest digit first.
struct Numbering {
  Expr value = int64(0);
  Expr count = int64(1);

  void add_digit(const ThreadIndex& index) {
    value = value + cast(kInt64, index.var) * count;
    count = count * cast(kInt64, index.extent);
  }
};

/// How a block's threads fall into the groups that reduce together.
struct Groups {
  Numbering thread;
  Numbering group;
  Numbering member;
  /// Between the members of a group, in threads. Zero unless that is one constant and the block's shape is known.
  int64_t stride = 0;

  Groups(const Launch& launch, const std::set<ThreadAxis>& axes) {
    Expr first_stride;
    bool is_even = true;
    for (const ThreadIndex& index : launch.indices) {
      if (!is_thread_axis(index.axis) || is_constant(index.extent, 1)) continue;
      if (axes.contains(index.axis)) {
        if (!first_stride) first_stride = thread.count;
        is_even &= identical(first_stride * member.count, thread.count);
      }
      (axes.contains(index.axis) ? member : group).add_digit(index);
      thread.add_digit(index);
    }
    if (is_even && first_stride && as_int(thread.count)) stride = as_int(first_stride).value_or(0);
  }
};

class Expansion {
 public:
  Expansion(AllReduce all, const Groups& groups, int64_t warp_size)
      : all_(std::move(all)),
        groups_(groups),
        warp_size_(warp_size),
        lane_(floor_mod(groups.thread.value, warp_size)) {}

  Stmt expand() const {
    const auto& [thread, group, member, stride] = groups_;
    if (stride == 0 || stride >= warp_size_)
      return through_shared(boolean(true), member.value, member.count, member.count);
    const int64_t size = as_int(member.count).value_or(0);
    const Stmt in_warp = gather(member.value, size, stride);
    if (as_int(thread.count) <= warp_size_ || warp_size_ % (size * stride) == 0) {
      return sequence({in_warp, take_from(lane_ - member.value * stride)});
    }
    const Expr first_thread = thread.value - member.value * stride;
    const Expr first_warp = floor_div(first_thread, warp_size_);
    const bool is_aligned = size * stride % warp_size_ == 0;
    const Expr most_warps = int64(is_aligned ? size * stride / warp_size_ : ((size * stride - 1) / warp_size_) + 2);
    const Expr warps =
        is_aligned ? most_warps : floor_div(first_thread + (size - 1) * stride, warp_size_) - first_warp + 1;
    const Expr leads = is_aligned ? lt(lane_, stride) : either(lt(lane_, stride), eq(member.value, 0));
    return sequence(
        {in_warp, through_shared(leads, floor_div(thread.value, warp_size_) - first_warp, warps, most_warps)});
  }

 private:
  Stmt combine() const { return assign_together(all_.totals, all_.results); }

  Stmt assign_each(const std::vector<Load>& elements, FunctionRef<Expr(size_t)> value) const {
    std::vector<Stmt> stores;
    for (const Load& element : elements)
      stores.emplace_back(Store{element.buffer, element.indices, value(stores.size())});
    return sequence(stores);
  }

  Stmt shuffle(const std::vector<Load>& to, Intrinsic kind, const Expr& selector) const {
    return assign_each(to, [&](size_t i) {
      const Expr value = all_.totals[i];
      return Call{
          value.type(), kind, {max_value(kUInt32), value, cast(kInt32, selector), constant(kInt32, warp_size_)}};
    });
  }

  Stmt take_from(const Expr& lane) const { return shuffle(all_.totals, Intrinsic::warp_shuffle, lane); }

  /// Leaves the total of a group's members within one warp in the first of them.
  Stmt gather(const Expr& member, int64_t size, int64_t stride) const {
    // Where the groups halve evenly, what the other members make of their neighbours is never used. But in a partly
    // filled warp it would have no meaning, and the reducer may branch on it.
    const bool halves = as_int(groups_.thread.count).value_or(1) % warp_size_ == 0 &&
                        std::has_single_bit<uint64_t>(stride) &&
                        (std::has_single_bit<uint64_t>(size) || size * stride % warp_size_ == 0);
    std::vector<Stmt> steps;
    for (int64_t distance = 1; distance < size && distance * stride < warp_size_; distance *= 2) {
      const Expr has_neighbour = both(lt(member + distance, size), lt(lane_ + distance * stride, warp_size_));
      steps.push_back(shuffle(all_.others, Intrinsic::warp_shuffle_down, int64(distance * stride)));
      steps.push_back(guarded(halves ? Expr() : has_neighbour, combine()));
    }
    return sequence(steps);
  }

  /// Each thread that `writes` puts its totals in its group's `slot`. All then combine the group's first `count` slots.
  Stmt through_shared(const Expr& writes, const Expr& slot, const Expr& count, const Expr& most_slots) const {
    std::vector<Load> shared;
    for (const Load& total : all_.totals) {
      const Buffer buffer({.name = total.buffer->name + "s",
                           .type = total.buffer->type,
                           .shape = {most_slots * groups_.group.count},
                           .scope = Scope::shared,
                           .alignment = 16});
      shared.push_back({buffer});
    }
    const auto slots_at = [&](const Expr& position) {
      std::vector<Load> slots = shared;
      for (Load& each : slots) each.indices = {position * groups_.group.count + groups_.group.value};
      return slots;
    };
    const auto fetch = [&](const std::vector<Load>& to, const Expr& from) {
      return assign_each(to, [&](size_t i) { return slots_at(from)[i]; });
    };
    const auto put = [&](const Expr& to) {
      return assign_each(slots_at(to), [&](size_t i) { return all_.totals[i]; });
    };
    const auto combine_slots = [&](const Expr& first, const Expr& length, int64_t step) {
      const Var other("other", kInt64);
      const Stmt add_other = sequence({fetch(all_.others, first + (other + 1) * step), combine()});
      return sequence({fetch(all_.totals, first), For{other, length - 1, add_other}});
    };
    std::vector<Stmt> steps{guarded(writes, put(slot)), block_barrier()};
    const int64_t warps = as_int(count).value_or(0);
    if (groups_.stride == 1 && warp_size_ > 1 && warps > kMostWarpsReadInTurn) {
      steps.insert(steps.end(),
                   {fetch(all_.totals, minimum(lane_, warps - 1)), gather(lane_, warps, 1), take_from(int64(0))});
    } else if (warp_size_ == 1 && as_int(count).value_or(kMostBlockThreads) > kMostThreadsReadInTurn) {
      // Runs of an odd length start in different banks.
      const int64_t run = static_cast<int64_t>(std::sqrt(as_int(count).value_or(kMostBlockThreads / 4))) | 1;
      const Expr first = slot * run;
      const Stmt own_run = sequence({combine_slots(first, minimum(count - first, run), 1), put(first)});
      steps.insert(steps.end(), {guarded(lt(first, count), own_run), block_barrier(),
                                 combine_slots(int64(0), tiles_of(count, run), run)});
    } else {
      steps.push_back(combine_slots(int64(0), count, 1));
    }
    return allocating(shared, sequence(steps));
  }

  AllReduce all_;
  const Groups& groups_;
  int64_t warp_size_;
  Expr lane_;
};

class Expander : public Rewriter {
 public:
  explicit Expander(const Target& target) : target_(target) {}

 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    if (std::optional<AllReduce> all = AllReduce::from(stmt)) return expand(*std::move(all));
    if (const auto* launch = stmt.as<Launch>()) {
      launch_ = launch;
      loops_ = 0;
      for (const ThreadIndex& index : launch->indices) sources_[index.var] = {index.axis};
    }
    if (const auto* let = stmt.as<Let>(); let && launch_) sources_[let->var] = axes_behind(let->value);
    const int repeats = stmt.as<While>() || (stmt.as<For>() && !is_constant(stmt.as<For>()->extent, 1)) ? 1 : 0;
    loops_ += repeats;
    Stmt result = rewrite_children(stmt);
    loops_ -= repeats;
    if (stmt.as<Launch>()) launch_ = nullptr;
    return result;
  }

  /// The axes along which `expr` may differ.
  std::set<ThreadAxis> axes_behind(const Expr& expr) {
    if (expr.effect() != Effect::none) return {ThreadAxis::thread_x, ThreadAxis::thread_y, ThreadAxis::thread_z};
    std::set<ThreadAxis> axes;
    for (const Var& var : variables_in(expr)) axes.insert(sources_[var].begin(), sources_[var].end());
    return axes;
  }

  std::set<ThreadAxis> axes_of(const AllReduce& all) const {
    std::set<ThreadAxis> axes;
    for (Expr thread : all.threads) {
      while (const auto* conversion = thread.as<Cast>()) thread = Expr(conversion->value);
      const auto index =
          std::ranges::find_if(launch_->indices, [&](const ThreadIndex& each) { return each.var.same_as(thread); });
      if (is_constant(thread, 0)) continue;  // the index of an axis with one thread
      const auto* name = thread.as<StringImm>();
      const ThreadAxis axis = name                              ? parse_thread_axis(name->value)
                              : index == launch_->indices.end() ? ThreadAxis::block_x
                                                                : index->axis;
      if (!is_thread_axis(axis)) {
        throw ProgramError("threads reduce along threadIdx.x, y or z, but `{}` is none of those", thread);
      }
      axes.insert(axis);
    }
    return axes;
  }

  Stmt expand(AllReduce all) {
    if (!launch_) throw ProgramError("this reduction across threads is outside every kernel");
    const std::set<ThreadAxis> axes = axes_of(all);
    const Groups groups(*launch_, axes);
    if (is_constant(groups.member.count, 1)) return no_op();
    std::vector<Load> flags;
    std::vector<Stmt> steps;
    if (std::ranges::any_of(axes_behind(all.condition), [&](ThreadAxis axis) { return axes.contains(axis); })) {
      flags = {local_scalar("takes_part", kBool), local_scalar("other_takes_part", kBool)};
      all.add_presence(flags[0], flags[1]);
      steps.emplace_back(Store{flags[0].buffer, flags[0].indices, all.condition});
    }
    steps.push_back(Expansion(std::move(all), groups, target_.shuffle_width()).expand());
    if (loops_ > 0 && contains<Allocate>(steps.back()))
      steps.push_back(block_barrier());  // before the next round's writes
    return allocating(flags, sequence(steps));
  }

  const Target& target_;
  const Launch* launch_ = nullptr;
  int loops_ = 0;
  VarMap<std::set<ThreadAxis>> sources_;
};

}  // namespace

Function expand_all_reduces(const Function& function, const Target& target) { return Expander(target)(function); }

}  // namespace treadle
