#include "lower/placement.h"

#include <algorithm>
#include <set>
#include <span>

#include "arith/coverage.h"
#include "arith/dependence.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

/// A bound above this on a symbolic axis comes from the range of a type, not from the program.
constexpr Wide kLargestUsefulBound = 1 << 20;
/// Past this many pairs of accesses, a buffer stays outside serial loops rather than slow the compile.
constexpr size_t kMaxPairs = 4096;

bool is_over_threads(const LoopRange& loop) { return loop.axis && is_thread_axis(*loop.axis); }

class Placer {
 public:
  Placer(const Buffer& buffer, const AccessList& accesses, const Target& target, Analyzer& analyzer)
      : buffer_(buffer), accesses_(accesses), first_(*accesses.front()), target_(target), analyzer_(analyzer) {}

  Placement place() {
    const bool is_plain = buffer_->strides.empty() && !buffer_->offset &&
                          std::ranges::all_of(accesses_, [&](const Access* a) { return a->buffer == buffer_; });
    size_t shared_steps = first_.path.size();
    for (const Access* access : accesses_) {
      const size_t steps = std::ranges::mismatch(first_.path, access->path).in1 - first_.path.begin();
      shared_steps = std::min(shared_steps, steps);
    }

    size_t depth = 0;
    while (depth <= first_.owner.value_or(0)) step_into(depth++);
    scope_ = scope_when_declared();
    if (scope_ != Scope::global && scope_ != Scope::local && !is_wmma(scope_)) {
      sharing_axes_ = {ThreadAxis::thread_x, ThreadAxis::thread_y, ThreadAxis::thread_z};
    }
    while (depth + 1 < shared_steps && can_enter(*first_.path[depth], is_plain)) {
      const auto* loop = first_.path[depth]->as<For>();
      if (loop && is_plain && has_rows_apart(*loop)) sharing_axes_.erase(loop->axis);
      step_into(depth++);
    }
    // Between kernels there is only global memory.
    if (target_.is_gpu() && !is_in_kernel()) scope_ = Scope::global;

    Placement placement{.around = first_.path[depth], .scope = scope_};
    if (const auto* seq = placement.around->as<Seq>()) {
      placement.first = first_.path[depth + 1] - seq->body.data();
      placement.last = accesses_.back()->path[depth + 1] - seq->body.data();
    }
    if (is_plain) shrink(placement);
    return placement;
  }

 private:
  std::span<const LoopRange> outer_loops() const { return {first_.loops.data(), outer_count_}; }

  bool is_in_kernel() const {
    return std::ranges::any_of(outer_loops(), [](const LoopRange& loop) { return loop.axis.has_value(); });
  }

  /// A schedule may have allowed such a loop only because each iteration gets its own copy of the buffer.
  bool is_under_concurrent_loop() const {
    return std::ranges::any_of(first_.path, [](const Stmt* step) {
      const auto* loop = step->as<For>();
      return loop && (loop->kind == LoopKind::parallel || loop->kind == LoopKind::thread);
    });
  }

  void step_into(size_t depth) {
    if (first_.path[depth]->as<For>()) ++outer_count_;
    if (const auto* launch = first_.path[depth]->as<Launch>()) outer_count_ += launch->indices.size();
  }

  /// A kernel cannot allocate global memory, and needs none for what belongs to one thread or one block.
  Scope scope_when_declared() const {
    if (!target_.is_gpu() || buffer_->scope != Scope::global || !is_in_kernel()) return buffer_->scope;
    return std::ranges::any_of(outer_loops(), is_over_threads) ? Scope::local : Scope::shared;
  }

  bool can_enter(const Stmt& stmt, bool is_plain) {
    if (stmt.as<While>()) return false;
    const bool is_workspace = target_.is_gpu() && scope_ == Scope::global;
    if (stmt.as<Launch>()) return !is_workspace;
    const auto* loop = stmt.as<For>();
    if (!loop) return !is_workspace || !stmt.as<If>();
    if (is_workspace || loop->kind == LoopKind::vectorized) return false;
    // Blocks and threads pass nothing on in local memory, nor blocks in shared memory, which spans their threads.
    if (loop->is_launched()) return scope_ != Scope::global;
    return is_plain && !carries_value(loop->var);
  }

  /// Whether the next loop inward is over rows of threads, and each reads only the warp memory that it has written.
  bool has_rows_apart(const For& loop) {
    if (scope_ != Scope::warp || !loop.is_launched() || loop.axis == ThreadAxis::thread_x) return false;
    return sharing_axes_.contains(loop.axis) && std::ranges::all_of(accesses_, [&](const Access* access) {
             return std::ranges::count(access->loops, std::optional(loop.axis), &LoopRange::axis) == 1 &&
                    (access->is_write || feeding_depth(*access, accesses_, {}, analyzer_) > outer_count_);
           });
  }

  /// Whether an iteration of the next loop inward may read what another one wrote.
  bool carries_value(const Var& var) {
    const auto writes = static_cast<size_t>(std::ranges::count_if(accesses_, &Access::is_write));
    if (writes * (accesses_.size() - writes) > kMaxPairs && !is_under_concurrent_loop()) return true;
    for (const Access* read : accesses_) {
      if (read->is_write) continue;
      const auto stays_apart = [&](const Access* write) {
        if (!write->is_write) return true;
        VarSet varying = free_variables(*write, outer_count_);
        varying.merge(free_variables(*read, outer_count_));
        const auto pinned = pinned_variables(*write, *read, varying, analyzer_);
        return !pinned || pinned->contains(var);
      };
      if (!is_fed_inside(*read) && !std::ranges::all_of(accesses_, stays_apart)) return true;
    }
    return false;
  }

  bool is_fed_inside(const Access& read) {
    const auto [known, is_new] = feeding_depths_.try_emplace(&read, 0);
    if (!is_new) return known->second > outer_count_;
    known->second = feeding_depth(read, accesses_, {}, analyzer_);
    if (const VarSet threads = free_variables(read, read.loops.size()); !threads.empty()) {
      known->second = std::max(known->second, feeding_depth(read, accesses_, threads, analyzer_));
    }
    return known->second > outer_count_;
  }

  /// The loops of `access` that run while one copy of the buffer lives inside its first `depth` loops.
  VarSet free_variables(const Access& access, size_t depth) const {
    VarSet vars = access.loop_variables(depth);
    if (scope_ == Scope::global) return vars;
    for (const LoopRange& loop : access.loops) {
      if (loop.axis && sharing_axes_.contains(*loop.axis)) vars.insert(loop.var);
    }
    return vars;
  }

  /// Loops over one hardware axis are one index. If every access is under such a loop, and the buffer belongs to one
  /// value of that index, this gives them one variable, which is fixed while the buffer lives.
  void unify_threads(std::vector<Access>& accesses, Placement& placement) {
    for (const LoopRange& candidate : first_.loops) {
      if (!candidate.axis || placement.threads.contains(*candidate.axis) || scope_ == Scope::global) continue;
      if (sharing_axes_.contains(*candidate.axis)) continue;
      const auto is_on_axis = [&](const LoopRange& loop) { return loop.axis == candidate.axis; };
      const auto has_axis = [&](const Access& access) { return std::ranges::any_of(access.loops, is_on_axis); };
      if (!std::ranges::all_of(accesses, has_axis)) continue;

      VarMap<Expr> values;
      Expr extent;
      const Var index(candidate.var.name(), candidate.var.type());
      for (const Access& access : accesses) {
        for (const LoopRange& loop : access.loops) {
          if (!is_on_axis(loop) || !values.emplace(loop.var, cast(loop.var.type(), index)).second) continue;
          const Expr size = loop.extent ? cast(index.type(), loop.extent) : max_value(kInt32);
          extent = extent && !identical(extent, size) ? maximum(extent, size) : size;
        }
      }
      if (values.size() == 1 && std::ranges::any_of(outer_loops(), is_on_axis)) continue;  // already fixed
      analyzer_.bind_range(index, cast(index.type(), extent));
      placement.threads[*candidate.axis] = index;
      for (Access& access : accesses) {
        access.indices = substitute(access.indices, values);
        access.guard = substitute(access.guard, values);
      }
    }
  }

  void shrink(Placement& placement) {
    std::vector<Access> accesses;
    VarSet inner;
    for (const Access* access : accesses_) {
      accesses.push_back(*access);
      inner.merge(free_variables(*access, outer_count_));
    }
    unify_threads(accesses, placement);
    for (size_t axis = 0; axis < buffer_.rank(); ++axis) {
      placement.ranges.push_back(kept_range(all_of(accesses), axis, inner));
    }
  }

  Range kept_range(const AccessList& accesses, size_t axis, const VarSet& inner) {
    const Expr& size = buffer_->shape[axis];
    const Range whole{constant(size.type(), 0), size};
    const auto interval = touched_interval(accesses, axis, inner, analyzer_);
    if (!interval) return whole;
    const Expr start = analyzer_.simplify(interval->min);
    const Wide widest = analyzer_.bounds(analyzer_.simplify(interval->max - start)).max;
    Wide last = 0;
    for (const Access* access : accesses) {
      const Expr position = analyzer_.simplify(access->indices[axis] - start);
      last = std::max(
          last, std::min(widest, greatest_under(access->guard ? access->guard : boolean(true), position, analyzer_)));
    }
    if (last + 1 >= as_int(size).value_or(kLargestUsefulBound)) return whole;
    return {start, constant(size.type(), static_cast<int64_t>(last + 1))};
  }

  const Buffer& buffer_;
  const AccessList& accesses_;
  const Access& first_;
  const Target& target_;
  Analyzer& analyzer_;
  Scope scope_ = Scope::global;
  std::set<ThreadAxis> sharing_axes_;  // along which the threads of a block have one copy of the buffer
  size_t outer_count_ = 0;             // of the loops that are around the buffer so far
  std::map<const Access*, size_t> feeding_depths_;
};

}  // namespace

Placement choose_placement(const Buffer& buffer, const AccessList& accesses, const Target& target, Analyzer& analyzer) {
  return Placer(buffer, accesses, target, analyzer).place();
}

}  // namespace treadle
