// Refuses a schedule in which a value would have to pass between threads through local memory, or between the blocks
// of one kernel.
//
//   for t in threads(32): L[t] = A[t]
//   for t in threads(32): B[t] = L[31 - t]      refused, if L is local
//
// No primitive can check this, since a correct schedule binds such loops one at a time.
// Leaves alone: a function that was written with its bindings, whose author may rely on more than can be proved.

#include <algorithm>

#include "arith/dependence.h"
#include "ir/all_reduce.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/passes.h"

namespace treadle {
namespace {

using Loop = std::vector<LoopRange>::const_iterator;

Loop kernel_of(const Access& access) {
  return std::ranges::find_if(access.loops, [](const LoopRange& loop) { return loop.axis.has_value(); });
}

bool share_a_kernel(const Access& a, const Access& b) {
  return common_loop_count(a, b) > static_cast<size_t>(kernel_of(a) - a.loops.begin());
}

/// The innermost.
const LoopRange* loop_on(const Access& access, ThreadAxis axis) {
  const auto loop =
      std::ranges::find(access.loops.rbegin(), access.loops.rend(), std::optional(axis), &LoopRange::axis);
  return loop == access.loops.rend() ? nullptr : &*loop;
}

/// An axis along which the two may touch one element from different indices, and on which `scope` is not shared.
std::optional<ThreadAxis> crossed_axis(Access write, Access other, Scope scope, Analyzer& analyzer) {
  std::map<ThreadAxis, Var> indices;  // no variable: only one of the two is under a loop on the axis
  VarMap<Expr> values;
  for (const Access* access : {&write, &other}) {
    for (const LoopRange& loop : access->loops) {
      if (!loop.axis || is_constant(loop.extent, 1) || indices.contains(*loop.axis)) continue;
      const LoopRange* first = loop_on(write, *loop.axis);
      const LoopRange* second = loop_on(other, *loop.axis);
      // One loop around both was checked when it was bound. A write outside the axis fills every private copy.
      if ((first && other.loop_variables().contains(first->var)) || (!first && scope != Scope::global)) continue;
      Var& index = indices[*loop.axis];
      if (!first || !second || !first->extent || !second->extent) continue;
      const Expr extent = maximum(first->extent, second->extent);
      index = Var(loop.var.name(), extent.type());
      analyzer.bind_range(index, extent);
      for (const LoopRange* each : {first, second}) values[each->var] = cast(each->var.type(), index);
    }
  }
  const bool spans_threads = scope != Scope::local && !is_wmma(scope);
  std::erase_if(indices, [&](const auto& entry) { return spans_threads && is_thread_axis(entry.first); });
  if (indices.empty()) return std::nullopt;

  VarSet varying;
  for (const auto& [var, value] : values) varying.merge(variables_in(value));
  for (Access* access : {&write, &other}) {
    varying.merge(access->loop_variables(kernel_of(*access) - access->loops.begin()));
    access->indices = substitute(access->indices, values);
    access->guard = substitute(access->guard, values);
  }
  const auto pinned = pinned_variables(write, other, varying, analyzer);
  for (const auto& [axis, index] : indices) {
    if (pinned && !pinned->contains(index)) return axis;
  }
  return std::nullopt;
}

/// The axes with several blocks, for the outermost loop of each kernel.
using BlockAxes = VarMap<std::set<ThreadAxis>>;

BlockAxes block_axes(const std::vector<Access>& accesses) {
  BlockAxes axes;
  for (const Access& access : accesses) {
    for (const LoopRange& loop : access.loops) {
      if (loop.axis && is_block_axis(*loop.axis) && !is_constant(loop.extent, 1))
        axes[kernel_of(access)->var].insert(*loop.axis);
    }
  }
  return axes;
}

/// Every block runs a statement that is outside the block loops. They may all store one value in global memory, and the
/// first may update it alone, but nothing orders a later value in one block against its use in another.
std::optional<ThreadAxis> repeated_axis(const Access& write, const Access& other, const AccessList& accesses,
                                        BlockAxes& axes) {
  const auto is_update = [&](const Access* read) {
    const auto* store = read->path.back()->as<Store>();
    return !read->is_write && store && store->buffer->data == write.storage;
  };
  const auto any_beside = [&](const auto& holds) {
    return std::ranges::any_of(accesses,
                               [&](const Access* access) { return share_a_kernel(write, *access) && holds(access); });
  };
  for (const ThreadAxis axis : axes[kernel_of(write)->var]) {
    if (loop_on(write, axis) || write.is_atomic) continue;
    if (any_beside(is_update) ? !other.is_write && !is_update(&other) : other.is_write && &other != &write) return axis;
  }
  return std::nullopt;
}

/// A global buffer that is declared inside a kernel will belong to one block or one thread.
Scope final_scope(const Access& access) {
  Scope scope = access.buffer->scope;
  if (scope != Scope::global) return scope;
  for (size_t depth = 0; depth < access.owner.value_or(0); ++depth) {
    const auto* loop = access.path[depth]->as<For>();
    if (loop && loop->is_launched())
      scope = is_thread_axis(loop->axis) || scope == Scope::local ? Scope::local : Scope::shared;
  }
  return scope;
}

void check_storage(const AccessList& accesses, BlockAxes& axes, Analyzer& analyzer) {
  const Access& first = *accesses.front();
  const bool is_in_one_kernel =
      std::ranges::all_of(accesses, [&](const Access* a) { return share_a_kernel(first, *a); });
  const Scope scope = is_in_one_kernel && first.buffer ? final_scope(first) : Scope::global;
  for (const Access* write : accesses) {
    if (!write->is_write) continue;
    for (const Access* other : accesses) {
      if (!share_a_kernel(*write, *other) || (other->is_write && scope != Scope::global)) continue;
      if (write->is_atomic && other->is_atomic) continue;
      auto axis = crossed_axis(*write, *other, scope, analyzer);
      if (!axis && scope == Scope::global) axis = repeated_axis(*write, *other, accesses, axes);
      if (!axis) continue;
      throw ProgramError(other->path.back()->site(), "this may use an element of `{}` that another index of {} writes",
                         write->storage, *axis)
          .note(write->path.back()->site(), "it is written here, to {} memory", scope)
          .help("{}", is_thread_axis(*axis) ? "move it to shared memory, or bind both statements' loops alike"
                                            : "bind one loop around both statements, or make them separate kernels");
    }
  }
}

}  // namespace

Function check_thread_sharing(const Function& function, const Target& target) {
  if (!function.is_hand_scheduled || !target.is_gpu()) return function;
  Analyzer analyzer(function, Arithmetic::indices);
  const std::vector<Access> accesses = accesses_in(function.body, analyzer);
  VarMap<AccessList> lists = by_storage(accesses);
  walk(function.body, [&](const Stmt& stmt) {  // each thread's part of a reduction is its own by design
    for (const Load& total : AllReduce::from(stmt).value_or(AllReduce()).totals) lists.erase(total.buffer->data);
  });
  BlockAxes axes = block_axes(accesses);
  for (const auto& [storage, list] : lists) check_storage(list, axes, analyzer);
  return function;
}

}  // namespace treadle
