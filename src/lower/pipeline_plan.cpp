// Works out from a pipeline's real accesses whether it is legal, how many copies each of its buffers needs, which of
// its stores may be asynchronous, and how long each statement must wait for those.
//
// A statement overtakes another at distance d if its iteration i + d follows the other's iteration i in the loop, but
// comes first in the pipeline. That is harmless unless the two touch one element, and one of them writes it.

#include <algorithm>
#include <numeric>

#include "arith/dependence.h"
#include "arith/operands.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/async_copy.h"
#include "lower/pipeline.h"

namespace treadle {
namespace {

/// What a statement does besides its accesses. Each level includes those before it.
enum class Hold : uint8_t {
  none,
  order,  ///< something that can be seen from outside, as a print can
  fence,  ///< something that other statements' accesses may rely on, as on a barrier or an assertion
};

Hold hold_of(Intrinsic intrinsic) {
  using enum Intrinsic;
  if (info(intrinsic).effect != Effect::writes || copied_bytes(intrinsic) > 0) return Hold::none;
  if (intrinsic >= wmma_fill && intrinsic <= warp_mma_store) return Hold::none;
  if (intrinsic >= all_reduce && intrinsic <= warp_shuffle_xor) return Hold::none;
  if (intrinsic == print || intrinsic >= call_source) return Hold::order;
  const auto movable = {assume, atomic_add, atomic_cas, ldmatrix, stmatrix, mma};
  return std::ranges::count(movable, intrinsic) > 0 ? Hold::none : Hold::fence;
}

class HoldFinder : public Visitor {
 public:
  Hold hold = Hold::none;

 private:
  void visit(const Expr& expr) override {
    if (const auto* call = expr.as<Call>()) hold = std::max(hold, hold_of(call->intrinsic));
    if (expr.effect() == Effect::writes) visit_children(expr);
  }

  void visit(const Stmt& stmt) override {
    if (const auto* block = stmt.as<Block>(); block && !operand_uses(*block).empty()) return;
    if (stmt.as<Assert>() || starts_async_copy(stmt)) hold = Hold::fence;
    visit_children(stmt);
  }
};

/// A view counts as a read of its storage, though only its own accesses touch that.
bool is_declaration(const Access& access) {
  const auto* view = access.path.back()->as<View>();
  if (!view || view->buffer->data != access.storage) return false;
  return !view->buffer->offset || view->buffer->offset.effect() == Effect::none;
}

/// After how many iterations the remainders in two accesses, such as `counter % 2`, come round. 1 if that takes long.
int period_of(const Access& a, const Access& b, const Var& counter) {
  constexpr int64_t kLongestPeriod = 16;
  int64_t period = 1;
  for (const Access* access : {&a, &b}) {
    for (const Expr& index : access->indices) {
      walk(index, [&](const Binary& node) {
        const bool is_remainder = node.op == BinaryOp::floor_mod || node.op == BinaryOp::mod;
        const int64_t divisor = is_remainder && uses(node.a, counter) ? as_int(node.b).value_or(1) : 1;
        if (divisor > 1 && divisor <= kLongestPeriod && period <= kLongestPeriod) period = std::lcm(period, divisor);
      });
    }
  }
  return period <= kLongestPeriod ? static_cast<int>(period) : 1;
}

/// A statement, and what it does to storage that outlives it.
struct Member : PipelineStatement {
  std::vector<Access> accesses;
  Hold hold = Hold::none;
  AccessList copies;  ///< its asynchronous stores

  /// Whether this one's iteration `i + distance` runs before the other's iteration `i`.
  bool runs_before(const Member& other, int distance) const {
    return std::pair(stage + distance, order) < std::pair(other.stage, other.order);
  }
};

class Planner {
 public:
  Planner(const Pipeline& pipeline, const PipelineSetting& setting, Analyzer& analyzer)
      : pipeline_(pipeline), setting_(setting), analyzer_(analyzer), counter_(pipeline.loop.var) {
    for (const PipelineStatement& statement : pipeline.statements) {
      HoldFinder finder;
      finder(statement.stmt);
      members_.push_back({statement, accesses_in(statement.stmt, analyzer), finder.hold});
      const VarSet written = storage_use(statement.stmt).written;  // this knows which pointers are only read
      std::erase_if(members_.back().accesses, [&](const Access& access) {
        return access.owner || is_declaration(access) || (access.is_write && !written.contains(access.storage));
      });
    }
    for (const Buffer& buffer : pipeline.buffers) {
      plan_.copies[buffer->data] = setting.doubled.contains(buffer->data) ? 2 : 1;
    }
  }

  PipelinePlan plan() && {
    for (const Member& first : members_) {
      for (const Member& second : members_) {
        for (int distance = &first < &second ? 0 : 1; second.runs_before(first, distance); ++distance) {
          allow_overtaking(first, second, distance);
        }
      }
    }
    const auto is_fence = [](const Member& member) { return member.hold == Hold::fence; };
    if (setting_.may_copy_async && std::ranges::none_of(members_, is_fence)) choose_async_copies();
    lay_out_step();
    return std::move(plan_);
  }

 private:
  /// The variables that may have one value at `a` and another at `b`, within an iteration.
  VarSet varying_between(const Access& a, const Access& b) const {
    // The threads of a loop are independent in a parameter, and each has its own local memory.
    const bool is_private = setting_.parameters.contains(a.storage) || (a.buffer && a.buffer->scope == Scope::local);
    VarSet varying = is_private ? VarSet() : setting_.of_threads;
    varying.merge(a.loop_variables());
    varying.merge(b.loop_variables());
    return varying;
  }

  /// Whether `a` in some iteration, and `b` so many later, may touch one element that either writes.
  bool meet(const Access& a, const Access& b, int distance) {
    if (a.storage != b.storage || !(a.is_write || b.is_write)) return false;
    VarSet varying = varying_between(a, b);
    if (distance != 0) varying.insert(counter_);
    const std::optional<VarSet> pinned = pinned_variables(a, b, varying, analyzer_);
    if (!pinned || pinned->contains(counter_)) return false;
    if (counter_.type() != kInt32 && counter_.type() != kInt64) return true;

    const int period = period_of(a, b, counter_);
    if (period == 1) return distance == 0 || meet_from(counter_, a, b, distance);
    const Var round("round", counter_.type());
    const Wide last = std::clamp<Wide>(analyzer_.bounds(counter_).max, 0, INT64_MAX);
    analyzer_.bind_range(round, constant(round.type(), static_cast<int64_t>(last / period + 1)));
    for (int remainder = 0; remainder < period; ++remainder) {
      if (meet_from(round * period + remainder, a, b, distance)) return true;
    }
    return false;
  }

  /// The same, where `a` is in the given iteration.
  bool meet_from(const Expr& iteration, const Access& a, const Access& b, int distance) {
    VarSet varying = varying_between(a, b);
    const auto moved = [&](const Access& access, const Expr& counter) {
      VarMap<Expr> values{{counter_, counter}};
      for (const LoopRange& loop : access.loops) {  // their extents may use the counter
        const Var twin(loop.var.name(), loop.var.type());
        if (loop.extent) analyzer_.bind_range(twin, substitute(loop.extent, values));
        values[loop.var] = twin;
        varying.insert(twin);
      }
      return Access{access.storage,  access.buffer, substitute(access.indices, values),
                    access.is_write, false,         substitute(access.guard, values)};
    };
    const Access earlier = moved(a, iteration);
    const Access later = moved(b, iteration + distance);
    return pinned_variables(earlier, later, varying, analyzer_).has_value();
  }

  /// Gives the buffers that two statements share enough copies for `second` to overtake `first`, or else refuses.
  void allow_overtaking(const Member& first, const Member& second, int distance) {
    if (std::max(first.hold, second.hold) == Hold::fence || std::min(first.hold, second.hold) == Hold::order) {
      throw ProgramError("cannot pipeline loop `{}`: statement {} would overtake statement {}", counter_, second.number,
                         first.number)
          .note((first.hold > second.hold ? first : second).site, "this has a barrier, an assertion or an outside call")
          .help("keep the two in one stage and in their order");
    }
    for (const Access& a : first.accesses) {
      const auto copies = distance > 0 ? plan_.copies.find(a.storage) : plan_.copies.end();
      for (const Access& b : second.accesses) {
        if (!meet(a, b, distance)) continue;
        if (copies == plan_.copies.end()) throw refusal(first, a, second, b, distance);
        copies->second = std::max(copies->second, first.stage - second.stage + 1);
        break;
      }
    }
  }

  ProgramError refusal(const Member& first, const Access& a, const Member& second, const Access& b,
                       int distance) const {
    const auto verb = [](const Access& access) { return access.is_write ? "write" : "read"; };
    const std::string later = distance == 0 ? "" : fmt::format(" of iteration `{} + {}`", counter_, distance);
    const std::string earlier = distance == 0 ? "" : fmt::format(" of iteration `{}`", counter_);
    const std::string stage = distance == 0 ? "its stage" : fmt::format("stage {}", first.stage - distance);
    return ProgramError("cannot pipeline loop `{}`: statement {}{} would {} `{}` before statement {}{} can {} it",
                        counter_, second.number, later, verb(b), a.storage, first.number, earlier, verb(a))
        .note(a.path.back()->site(), "statement {} {}s it here", first.number, verb(a))
        .note(b.path.back()->site(), "statement {} {}s it here", second.number, verb(b))
        .help("order statement {} after statement {} and in {}, or put it in a later stage than that{}", second.number,
              first.number, stage, distance == 0 ? "" : "; a temporary that is allocated inside the loop gets copies");
  }

  void choose_async_copies() {
    const VarSet written = storage_use(pipeline_.loop.body).written;
    for (Member& member : members_) {
      for (const Access& access : member.accesses) {
        const auto* store = member.is_async && access.is_write ? access.path.back()->as<Store>() : nullptr;
        const std::optional<CopySource> source = store ? copy_source(*store) : std::nullopt;
        if (source && !written.contains(source->load.buffer->data) && is_alone(access, member)) {
          member.copies.push_back(&access);
        }
      }
    }
  }

  /// Whether nothing else that one run of the statement does touches what `store` writes. It could not wait for that.
  bool is_alone(const Access& store, const Member& member) {
    const std::optional<VarSet> pinned = pinned_variables(store, store, varying_between(store, store), analyzer_);
    const auto repeats = [&](const LoopRange& loop) { return !loop.axis && pinned && !pinned->contains(loop.var); };
    const auto is_in_the_way = [&](const Access& other) { return &other != &store && meet(store, other, 0); };
    return std::ranges::none_of(store.loops, repeats) && std::ranges::none_of(member.accesses, is_in_the_way);
  }

  /// How many steps old the newest of the producer's copies is that the consumer needs done. Nothing if it needs none.
  std::optional<int> steps_back(const Member& producer, const Member& consumer) {
    std::optional<int> fewest;
    for (const Access* copy : producer.copies) {
      const auto rotating = plan_.copies.find(copy->storage);
      const int copies = rotating == plan_.copies.end() ? 1 : rotating->second;
      for (const Access& use : consumer.accesses) {
        if (use.storage != copy->storage) continue;
        // Past the limit, any copy is taken to matter.
        const int limit = fewest.value_or(pipeline_.depth() + copies + 1);
        int steps = producer.order < consumer.order ? 0 : 1;
        for (; steps < limit; ++steps) {
          const int distance = steps + producer.stage - consumer.stage;
          if (distance % copies == 0 && meet(*copy, use, distance)) break;
        }
        fewest = std::min(steps, limit);
      }
    }
    return fewest;
  }

  void lay_out_step() {
    std::vector<const Member*> ordered;
    for (const Member& member : members_) ordered.push_back(&member);
    std::ranges::sort(ordered, {}, &Member::order);

    std::vector<const Member*> authors;     // of each action; null for a commit
    std::map<const Member*, int> group_of;  // counted within a step
    std::vector<const Member*> open;        // those whose copies are not yet committed
    int groups = 0;
    const auto commit = [&] {
      if (open.empty()) return;
      plan_.step.push_back({open.front()->stage});
      authors.push_back(nullptr);
      for (const Member* member : std::exchange(open, {})) group_of[member] = groups;
      ++groups;
    };
    for (const Member* member : ordered) {
      const auto is_apart = [&](const Member* other) {
        return other->stage != member->stage || steps_back(*other, *member) == 0;
      };
      if (member->copies.empty() || std::ranges::any_of(open, is_apart)) commit();
      plan_.step.push_back({member->stage, with_async_stores(*member)});
      authors.push_back(member);
      if (!member->copies.empty()) open.push_back(member);
    }
    commit();

    for (size_t position = 0; position < authors.size(); ++position) {
      const Member* const consumer = authors[position];
      const auto committed = static_cast<int>(std::count(authors.data(), &authors[position], nullptr));
      for (const auto& [producer, group] : group_of) {
        const std::optional<int> steps = consumer ? steps_back(*producer, *consumer) : std::nullopt;
        if (steps) add_wait(authors, position, *steps * groups + committed - (group + 1));
      }
    }
  }

  /// Starting copies takes no time, so the wait goes before those that it can. Then the barrier that follows it also
  /// keeps them from overwriting what the last step has read.
  void add_wait(const std::vector<const Member*>& authors, size_t position, int pending) {
    for (; position > 0; --position) {
      const Member* const before = authors[position - 1];
      if (before ? before->copies.empty() : pending == 0) break;
      if (!before) --pending;
    }
    std::optional<int>& wait = plan_.step[position].pending;
    wait = std::min(pending, wait.value_or(pending));
  }

  static Stmt with_async_stores(const Member& member) {
    return rewrite(member.stmt, [&](const Stmt& stmt) -> std::optional<Stmt> {
      const auto is_it = [&](const Access* copy) { return copy->path.back()->same_as(stmt); };
      if (std::ranges::none_of(member.copies, is_it)) return std::nullopt;
      Store store = *stmt.as<Store>();
      store.mode = StoreMode::asynchronous;
      return store;
    });
  }

  const Pipeline& pipeline_;
  const PipelineSetting& setting_;
  Analyzer& analyzer_;
  Var counter_;
  std::vector<Member> members_;
  PipelinePlan plan_;
};

}  // namespace

PipelinePlan plan_pipeline(const Pipeline& pipeline, const PipelineSetting& setting, Analyzer& analyzer) {
  return Planner(pipeline, setting, analyzer).plan();
}

}  // namespace treadle
