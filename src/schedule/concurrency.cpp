#include "schedule/concurrency.h"

#include <algorithm>

#include "arith/coverage.h"
#include "arith/dependence.h"
#include "arith/dependents.h"
#include "arith/inits.h"
#include "arith/thread_reduction.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "schedule/fixed_loads.h"

namespace treadle {
namespace {

/// `path` leads from a loop over threads into a kernel that is written by hand. Whether all of the threads come to its
/// end together, and do the same there. Each can then do a share instead; lowering checks that it reads only its own
/// share of local memory.
bool is_done_alike_by_hand(std::span<const Stmt> path) {
  const auto between = path.subspan(1, path.size() - 2);
  if (std::ranges::all_of(between, [](const Stmt& stmt) { return stmt.as<For>() || stmt.as<Seq>(); })) return false;
  const For& threads = *path.front().as<For>();
  const Dependents differing(threads.body, {threads.var}, /*are_real=*/true);
  const auto diverges = [&](const Stmt& stmt) {
    return match(
        stmt, [&](const If& branch) { return differing.affect(branch.condition); },
        [&](const For& loop) { return differing.affect(loop.extent) || differing.affect_jumps(loop.body); },
        [&](const While& loop) { return differing.affect(loop.condition) || differing.affect_jumps(loop.body); },
        [&](const Block& block) { return differing.affect(block.predicate); }, [](const auto&) { return false; });
  };
  return !differing.affect(path.back()) && !differing.affect_jumps(threads.body) &&
         std::ranges::none_of(between, diverges);
}

/// Whether the loop is over threads of a block that share each buffer in `scope`. A warp lies along threadIdx.x.
bool have_one_copy(const For& loop, Scope scope) {
  if (!loop.is_launched() || !is_thread_axis(loop.axis)) return false;
  return scope == Scope::warp || is_wmma(scope) ? loop.axis == ThreadAxis::thread_x : is_shared(scope);
}

class RaceFinder {
 public:
  RaceFinder(const Function& function, const Path& path)
      : path_(path), stmt_(path.back()), loop_(*stmt_.as<For>()), analyzer_(function, Arithmetic::indices) {
    for (size_t depth = 0; depth + 1 < path.size(); ++depth) analyzer_.bind(path[depth]);
  }

  std::vector<Race> find() {
    std::vector<Race> races;
    const auto add = [&](const std::optional<Race>& race) {
      if (race) races.push_back(*race);
    };
    add(nested_axis_race());
    if (is_constant(loop_.extent, 1)) return races;
    if (has_ordered_effects(loop_.body, Leeway::output)) {
      add(Race{Race::Cause::ordered_effect, stmt_.site(), "it holds a jump, an assertion or a call whose order matters",
               "keep this loop serial"});
    }
    add(reduction_race());

    const Stmt named = with_fixed_loads_named(stmt_);
    std::vector<Access> accesses = accesses_in(named, analyzer_);
    for (Access& access : accesses) {  // a block's threads have one copy, wherever it is allocated
      if (access.buffer && have_one_copy(loop_, access.buffer->scope)) access.owner.reset();
    }
    for (const auto& [storage, list] : by_storage(accesses)) {
      std::optional<Race> race;
      for_each_conflict(list, {}, analyzer_, [&](const Conflict& conflict) {
        if (!conflict.pinned.contains(loop_.var)) race = race_on(*conflict.write);
        return !race;
      });
      add(race);
    }
    return races;
  }

 private:
  /// Threads may share a reduction, and then its outputs are no obstacle.
  std::optional<Race> reduction_race() {
    std::optional<Race> race;
    for_each_path(stmt_, [&](const Path& inner) {
      const auto* block = inner.back().as<Block>();
      if (!block || !reduction_variables(*block).contains(loop_.var)) return true;
      Path path(path_.begin(), path_.end() - 1);
      path.insert(path.end(), inner.begin(), inner.end());
      const bool has_threads = can_reduce_across(loop_);
      const std::string obstacle =
          has_threads ? spread_reduction(path).obstacle : "two iterations would update one element";
      if (obstacle.empty()) {
        harmless_.merge(storage_use(inner.back()).written);
      } else {
        race = {Race::Cause::reduction, inner.back().site(),
                fmt::format("block `{}` reduces over it, {} {}", block->name,
                            has_threads ? "and threads cannot share that:" : "so", obstacle),
                has_threads ? "choose a spatial loop"
                            : "call rfactor on it first, bind it to threadIdx, or choose a spatial loop"};
      }
      return true;
    });
    return race;
  }

  /// Whether what the threads store inside `loop` ends up where each would have put it alone.
  bool is_stored_for_all(const For& loop) {
    VarSet totals;
    walk(loop.body, [&](const Block& block) {
      if (reduction_variables(block).contains(loop.var)) totals.merge(storage_use(block.body).written);
    });
    const auto is_inside = [&](const Access* access) { return access->loop_variables().contains(loop.var); };
    bool holds = true;
    walk(loop.body, [&](const Store& store) {
      const Buffer& buffer = store.buffer;
      if (is_shared(buffer->scope) || buffer->scope == Scope::warp || totals.contains(buffer->data)) return;
      holds = holds && !totals.empty() && buffer->scope == Scope::local &&
              std::ranges::all_of(all_accesses_to(buffer->data), is_inside);
    });
    return holds;
  }

  /// Nested loops over one hardware axis are one index, so the threads share the inner loop's work among them. That is
  /// right only if each of them was going to do all of it, alike, in memory that they share or as a reduction.
  std::optional<Race> nested_axis_race() {
    std::optional<Race> race;
    if (!loop_.is_launched()) return race;
    const auto check = [&](const Path& path, size_t outer_depth) {
      const For& outer = *path[outer_depth].as<For>();
      const For& inner = *path.back().as<For>();
      const bool is_same_team = is_thread_axis(outer.axis) && analyzer_.can_prove_equal(outer.extent, inner.extent);
      if (is_same_team && is_done_alike_by_hand(std::span(path).subspan(outer_depth))) return;
      bool is_cooperative = is_same_team && !variables_in(path.back()).contains(outer.var);
      for (size_t depth = outer_depth + 1; depth + 1 < path.size(); ++depth) {
        const auto* between = path[depth].as<For>();
        const auto* block = path[depth].as<Block>();
        is_cooperative &= between ? !uses(between->extent, outer.var)
                                  : path[depth].as<Seq>() || (block && block->iterators.empty() && !block->predicate);
      }
      if (is_cooperative && is_stored_for_all(inner)) return;
      race = {Race::Cause::shared_axis, path.back().site(),
              fmt::format("loops `{}` and `{}` would both be `{}`", outer.var, inner.var, outer.axis),
              "nest loops on one axis only to fill shared memory or to reduce together, with equal extents"};
    };
    const auto is_on_axis = [&](const Stmt& stmt) {
      const auto* other = stmt.as<For>();
      return other && other->is_launched() && other->axis == loop_.axis;
    };
    for (size_t depth = 0; depth + 1 < path_.size(); ++depth) {
      if (is_on_axis(path_[depth])) check(path_, depth);
    }
    for_each_path(stmt_, [&](const Path& path) {
      if (path.size() > 1 && is_on_axis(path.back())) check(path, 0);
      return true;
    });
    return race;
  }

  /// Two iterations may meet at `write`. That is harmless if lowering gives them separate copies of the buffer.
  std::optional<Race> race_on(const Access& write) {
    if (harmless_.contains(write.storage)) return std::nullopt;
    Race race{Race::Cause::shared_element, write.path.back()->site(),
              fmt::format("two iterations may touch one element of `{}`, which is written here", write.storage),
              "choose a loop whose iterations write different elements", write.storage};
    if (loop_.kind == LoopKind::vectorized || !is_filled_by_each_iteration(write.storage)) return race;
    const Scope scope = write.buffer->scope;
    if (loop_.is_launched() && scope == Scope::global) {
      race.remedy = fmt::format("first move `{}` to shared or local memory with set_scope", write.storage);
      return race;
    }
    if (have_one_copy(loop_, scope) && !is_filled_alike(write.storage)) {
      race.remedy = fmt::format("move `{}` to local memory, or compute it outside this loop", write.storage);
      return race;
    }
    harmless_.insert(write.storage);
    return std::nullopt;
  }

  const AccessList& all_accesses_to(const Var& storage) {
    if (everywhere_.empty()) {
      lowered_ = path_to_loop(separate_inits(path_.front()), loop_.var);
      everywhere_ = accesses_in(lowered_.front(), analyzer_);
      lists_ = by_storage(everywhere_);
    }
    return lists_[storage];
  }

  bool is_filled_by_each_iteration(const Var& storage) {
    const AccessList& accesses = all_accesses_to(storage);
    if (accesses.empty() || !accesses.front()->owner) return false;
    const Access& first = *accesses.front();
    const auto* owner = first.path[*first.owner]->as<Block>();
    if (!owner || std::ranges::find(owner->allocations, first.buffer) == owner->allocations.end()) return false;
    if (!first.buffer->strides.empty() || first.buffer->offset) return false;
    const auto stops_buffers = [](const Stmt& stmt) {
      return stmt.as<While>() || (stmt.as<For>() && stmt.as<For>()->kind == LoopKind::vectorized);
    };
    if (std::ranges::any_of(path_, stops_buffers)) return false;

    const auto depth =
        static_cast<size_t>(std::ranges::count_if(path_, [](const Stmt& s) { return s.as<For>() != nullptr; }));
    return std::ranges::all_of(accesses, [&](const Access* access) {
      if (access->buffer != first.buffer || !access->is_inside(lowered_.back())) return false;
      return access->is_write || feeding_depth(*access, accesses, {}, analyzer_) >= depth;
    });
  }

  /// Whether every iteration stores the same values, so that it does not matter whose are kept.
  bool is_filled_alike(const Var& storage) {
    return std::ranges::all_of(all_accesses_to(storage), [&](const Access* access) {
      if (!access->is_write) return true;
      if (storage_use(*access->path.back()).read.contains(storage)) return false;
      const auto is_alone = [&](const Stmt* step) { return storage_use(*step).written == VarSet{storage}; };
      const auto nest = std::ranges::find_if(access->path.begin() + static_cast<ptrdiff_t>(lowered_.size()),
                                             access->path.end(), is_alone);
      if (nest == access->path.end()) return false;
      VarSet varying = {loop_.var};
      const auto varies = [&](const Var& var) { return varying.contains(var); };
      for (const Stmt* step : std::span(access->path.begin(), nest)) {
        const auto* let = step->as<Let>();
        if (let && std::ranges::any_of(variables_in(let->value), varies)) varying.insert(let->var);
        for (const Iterator& iterator : step->as<Block>() ? step->as<Block>()->iterators : std::vector<Iterator>()) {
          if (std::ranges::any_of(variables_in(iterator.binding), varies)) varying.insert(iterator.var);
        }
      }
      return std::ranges::none_of(variables_in(**nest), varies) &&
             std::ranges::none_of(access->indices, [&](const Expr& index) { return !index || uses(index, loop_.var); });
    });
  }

  const Path& path_;
  const Stmt& stmt_;
  const For& loop_;
  Analyzer analyzer_;
  Path lowered_;  // to the loop, once inits are where lowering puts them
  std::vector<Access> everywhere_;
  VarMap<AccessList> lists_;
  VarSet harmless_;
};

}  // namespace

std::vector<Race> find_races(const Function& function, const Path& path) { return RaceFinder(function, path).find(); }

}  // namespace treadle
