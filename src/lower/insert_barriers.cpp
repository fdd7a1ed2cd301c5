// Puts a barrier wherever one thread of a block may touch memory that another has touched, and one of them writes.
//
//   for tx in threads:                 for tx in threads:
//     for r in range(50):                for r in range(50):
//       S[tx] = A[r, tx]        =>         cta_sync()        # the last round's reads
//       x += S[127 - tx]                   S[tx] = A[r, tx]
//                                          cta_sync()
//                                          x += S[127 - tx]
//
// Global memory counts too, but not within one nest of thread loops, whose iterations are declared independent.
// Atomics need no barrier between them, nor do different copies of a rotating buffer. An asynchronous copy follows what
// comes before its start, and precedes what comes after a wait.
// Needs: flat buffers, and threads still as loops. `form_launches` then sees that every thread reaches each barrier.
// Leaves alone: native kernels, whose authors place their own.

#include "arith/dependence.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/async_copy.h"
#include "lower/passes.h"
#include "lower/rotation.h"
#include "lower/threads.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Along `axis`, element e belongs to thread `e / stride % extent`.
struct Ownership {
  ThreadAxis axis;
  int64_t stride;
  int64_t extent;

  bool operator==(const Ownership&) const = default;
};

struct Touch {
  Buffer buffer;
  Expr index;
  Bounds elements;
  bool writes = false;
  const void* statement = nullptr;
  const void* nest = nullptr;  ///< the outermost thread loop around it, if every thread axis has a loop there
  std::optional<std::vector<Ownership>> owner;
  bool is_atomic = false;
  Rotation rotation;
};

using Touches = std::vector<Touch>;

/// A statement, with the accesses that may come before its first barrier and after its last.
struct Summary {
  Stmt stmt;
  Touches head;
  Touches tail;
  bool always_syncs = false;
};

void append(Touches& to, const Touches& more) { to.insert(to.end(), more.begin(), more.end()); }

/// Forgets what held for only one value of `counter`.
void forget_rotations(Touches& touches, const Var& counter) {
  for (Touch& touch : touches) {
    if (touch.rotation.counter == counter) touch.rotation = {};
  }
}

/// How many bytes `call` moves at each of its pointers, if that is known. Otherwise zero.
int moved_bytes(const Call& call) {
  constexpr int kMatrixRowBytes = 16;
  if (call.intrinsic == Intrinsic::ldmatrix || call.intrinsic == Intrinsic::stmatrix) return kMatrixRowBytes;
  return call.intrinsic == Intrinsic::cp_async ? static_cast<int>(constant_operand(call, 2))
                                               : copied_bytes(call.intrinsic);
}

/// Where `stmt` copies to, if it is a copy. Otherwise null.
const AddressOf* copy_destination(const Stmt& stmt) {
  const auto* evaluate = stmt.as<Evaluate>();
  const auto* call = evaluate ? evaluate->value.as<Call>() : nullptr;
  return call && copied_bytes(call->intrinsic) > 0 ? call->operands[0].as<AddressOf>() : nullptr;
}

class BarrierPlanner {
 public:
  BarrierPlanner(const Stmt& kernel, Analyzer& analyzer) : analyzer_(analyzer), written_(storage_use(kernel).written) {
    walk(kernel, [&](const For& loop) {
      if (loop.is_launched() && is_thread_axis(loop.axis) && !is_constant(loop.extent, 1)) axes_.insert(loop.axis);
    });
  }

  Stmt plan(const Stmt& kernel) {
    if (axes_.empty()) return kernel;
    // A copy is aligned, so it overlaps another run of itself only as a store of its first element would.
    with_stand_ins_ = rewrite(kernel, [&](const Stmt& stmt) -> std::optional<Stmt> {
      const AddressOf* to = copy_destination(stmt);
      if (!to) return std::nullopt;
      const Store store{to->buffer, to->indices, constant(to->buffer->type, 0)};
      return stand_ins_.try_emplace(stmt.address(), store).first->second;
    });
    for (Access& access : accesses_in(with_stand_ins_, analyzer_)) {
      if (access.is_write && access.buffer) stores_[access.path.back()->address()] = std::move(access);
    }
    const Stmt planned = summarize(kernel).stmt;
    if (started_.empty()) return planned;
    // A wait may be for a copy that comes later in the text, and those are known only now.
    awaited_ = std::exchange(started_, {});
    for (Touch& touch : awaited_) {
      touch.statement = nullptr;
      touch.rotation = {};
    }
    return summarize(kernel).stmt;
  }

 private:
  Summary summarize(const Stmt& stmt) {
    if (!stmt) return {};
    const SiteScope here(stmt.site());
    return with_stack_room([&] { return match(stmt, [&](const auto& node) { return summarize(node, stmt); }); });
  }

  Summary summarize(const auto& /*leaf*/, const Stmt& stmt) {
    if (is_block_barrier(stmt)) return {.stmt = stmt, .always_syncs = true};
    if (is_call_to(stmt, Intrinsic::cp_async_wait)) return {.stmt = stmt, .tail = awaited_};
    Touches accesses = touches_in(stmt);
    if (const auto* store = stmt.as<Store>()) record(accesses, store->buffer, store->indices[0], true, stmt.address());
    if (const auto stand_in = stand_ins_.find(stmt.address()); stand_in != stand_ins_.end()) {
      for (Touch& touch : accesses) touch.statement = touch.writes ? stand_in->second.address() : nullptr;
    }
    Summary summary{stmt, accesses, accesses};
    if (starts_async_copy(stmt)) {
      append(started_, accesses);
      std::erase_if(summary.tail, [](const Touch& touch) { return touch.writes; });
    }
    return summary;
  }

  Summary summarize(const Seq& seq, const Stmt& /*stmt*/) {
    std::vector<Summary> members;
    for (const Stmt& member : seq.body) members.push_back(summarize(member));
    Summary all;
    std::vector<Stmt> body;
    for (auto member = members.begin(); member != members.end(); ++member) {
      // Nothing waits for the start of a copy, so a barrier that is due just after it may as well guard it too.
      const auto is_felt = [](const Summary& each) { return !each.tail.empty() || each.always_syncs; };
      const auto felt = member->head.empty() ? member : std::find_if(member, members.end(), is_felt);
      if (felt != member && felt != members.end() && conflict(all.tail, felt->head)) {
        follow(all, summarize(block_barrier()));
        body.push_back(all.stmt);
      }
      follow(all, *member);
      body.push_back(all.stmt);
    }
    all.stmt = sequence(body);
    return all;
  }

  Summary summarize(const Let& let, const Stmt& /*stmt*/) {
    Summary summary = after(let.value, summarize(let.body));
    summary.stmt = Let{let.var, let.value, summary.stmt};
    return summary;
  }

  template <class Declaration>
    requires std::is_same_v<Declaration, Allocate> || std::is_same_v<Declaration, View>
  Summary summarize(const Declaration& declaration, const Stmt& /*stmt*/) {
    Summary summary = summarize(declaration.body);
    summary.stmt = Declaration{declaration.buffer, summary.stmt};
    return summary;
  }

  Summary summarize(const If& branch, const Stmt& /*stmt*/) {
    const auto under = [&](const Expr& fact, const Stmt& side) {
      const Expr outer = place_.guard;
      if (fact.effect() == Effect::none) place_.guard = both(outer, fact);
      Summary summary = summarize(side);
      place_.guard = outer;
      return summary;
    };
    Summary summary = after(branch.condition, under(branch.condition, branch.then));
    const Summary otherwise = after(branch.condition, under(negation(branch.condition), branch.otherwise));
    summary.stmt = If{branch.condition, summary.stmt, otherwise.stmt};
    append(summary.head, otherwise.head);
    append(summary.tail, otherwise.tail);
    summary.always_syncs &= otherwise.always_syncs;
    return summary;
  }

  Summary summarize(const For& original, const Stmt& stmt) {
    For loop = original;
    const bool is_threads = loop.is_launched() && axes_.contains(loop.axis);
    if (is_threads) threads_.push_back(stmt);
    if (!loop.is_launched()) place_.counters[loop.var] = loop.extent;
    Summary summary = after(loop.extent, summarize(loop.body));
    place_.counters.erase(loop.var);
    if (is_threads) threads_.pop_back();
    if (!loop.is_launched() && !is_constant(loop.extent, 1)) repeat(summary, loop.extent, loop.body, loop.var);
    forget_rotations(summary.head, loop.var);
    forget_rotations(summary.tail, loop.var);
    summary.always_syncs &= loop.is_launched() || analyzer_.bounds(loop.extent).min > 0;
    loop.body = summary.stmt;
    summary.stmt = loop;
    return summary;
  }

  Summary summarize(const While& loop, const Stmt& /*stmt*/) {
    Summary summary = after(loop.condition, summarize(loop.body));
    repeat(summary, loop.condition, loop.body, Var());
    const Touches test = touches_in(loop.condition);
    if (conflict(summary.tail, test)) summary.stmt = sequence({summary.stmt, block_barrier()});
    append(summary.tail, test);
    summary.always_syncs = false;
    summary.stmt = While{loop.condition, summary.stmt};
    return summary;
  }

  /// `body`, run after `header` has been evaluated.
  Summary after(const Expr& header, const Summary& body) {
    Summary summary{.head = touches_in(header)};
    summary.tail = summary.head;
    follow(summary, body);
    return summary;
  }

  /// Extends `before` by `next`. Its statement becomes `next`'s, behind a barrier if one is needed.
  void follow(Summary& before, const Summary& next) {
    before.stmt = next.stmt;
    if (conflict(before.tail, next.head)) {
      before.stmt = sequence({block_barrier(), next.stmt});
      before.tail.clear();
      before.always_syncs = true;
    }
    if (!before.always_syncs) append(before.head, next.head);
    if (next.always_syncs) before.tail.clear();
    append(before.tail, next.tail);
    before.always_syncs |= next.always_syncs;
  }

  /// Keeps one iteration of a loop from the next.
  void repeat(Summary& summary, const Expr& header, const Stmt& body, const Var& counter) {
    const bool may_skip_barriers = jumps_out(body);
    if (may_skip_barriers) {
      summary.tail = touches_in(body);
      walk(body, [&](const Store& store) { record(summary.tail, store.buffer, store.indices[0], true, nullptr); });
      summary.always_syncs = false;
    }
    // Only a barrier in every iteration keeps the later ones away, so that just the next one counts.
    Touches next = summary.head;
    if (!summary.always_syncs) forget_rotations(next, counter);
    for (Touch& touch : next) touch.rotation.advance(counter);
    if (conflict(summary.tail, next, &counter)) {
      summary.stmt = sequence({block_barrier(), summary.stmt});
      summary.head = touches_in(header);
    }
  }

  /// Whether a store never writes in one thread what it wrote in another at a different step of the loop.
  bool is_cooperative(const void* store, const Var& counter) {
    const Access& access = stores_.at(store);
    VarSet threads;
    VarSet varying;
    bool is_inside = !counter;
    for (const LoopRange& loop : access.loops) {
      is_inside |= loop.var == counter;
      if (loop.axis && axes_.contains(*loop.axis)) threads.insert(loop.var);
      if (is_inside || threads.contains(loop.var)) varying.insert(loop.var);
    }
    const std::optional<VarSet> pinned = pinned_variables(access, access, varying, analyzer_);
    return !pinned || pinned->contains(counter) ||
           (threads.size() >= axes_.size() && std::ranges::includes(*pinned, threads));
  }

  /// `across` is the counter of the loop whose iterations the two are in, if they are in different ones.
  bool conflict(const Touches& earlier, const Touches& later, const Var* across = nullptr) {
    const auto clash = [&](const Touch& a, const Touch& b) {
      if (a.buffer->data != b.buffer->data || !(a.writes || b.writes) || (a.is_atomic && b.is_atomic)) return false;
      if (across && a.statement && a.statement == b.statement && is_cooperative(a.statement, *across)) return false;
      const bool is_one_nest = a.buffer->scope == Scope::global && a.nest && a.nest == b.nest;
      const bool is_outside_threads = across && threads_.empty();
      if (is_one_nest && (!is_outside_threads || (identical(a.index, b.index) && !uses(a.index, *across))))
        return false;
      if (a.buffer != b.buffer) return true;
      if (a.rotation.is_apart_from(b.rotation)) return false;
      return !(a.owner && a.owner == b.owner) && a.elements.min <= b.elements.max && b.elements.min <= a.elements.max;
    };
    return std::ranges::any_of(earlier, [&](const Touch& a) {
      return std::ranges::any_of(later, [&](const Touch& b) { return clash(a, b); });
    });
  }

  Touches touches_in(const auto& root) {
    Touches found;
    walk(
        root, [&](const Load& load) { record(found, load.buffer, load.indices[0], false, nullptr); },
        [&](const Expr& expr) { record_pointers(found, expr); });
    return found;
  }

  /// What `user` does through those of its operands that are addresses.
  void record_pointers(Touches& to, const Expr& user) {
    const auto* call = user.as<Call>();
    const int bytes = call ? moved_bytes(*call) : 0;
    size_t position = 0;
    for_each_operand(user, [&](const Expr& operand) {
      const OperandInfo* const listed = call ? info(call->intrinsic).operand(position++) : nullptr;
      const auto* address = operand.as<AddressOf>();
      if (!address || address->buffer->scope == Scope::local) return;
      const Expr& index = address->indices[0];
      const bool writes = listed ? listed->role != Role::reads : bytes == 0 || operand.same_as(call->operands[0]);
      if (atomic_target(user)) {
        record(to, address->buffer, index, true, nullptr);
        to.back().is_atomic = true;
      } else if (bytes > 0) {
        const int lanes = bytes / address->buffer->type.bytes();
        record(to, address->buffer, lanes > 1 ? Ramp{index, constant(index.type(), 1), lanes} : index, writes, nullptr);
      } else {
        to.push_back({.buffer = address->buffer, .writes = writes});
      }
    });
  }

  void record(Touches& to, const Buffer& buffer, const Expr& index, bool writes, const void* statement) {
    if (buffer->scope == Scope::local || buffer->scope == Scope::warp || !written_.contains(buffer->data)) return;
    std::map<ThreadAxis, const For*> loops;
    for (const Stmt& loop : threads_) loops[loop.as<For>()->axis] = loop.as<For>();
    Touch access{buffer, index, analyzer_.bounds(index), writes, statement};
    if (is_shared(buffer->scope)) access.rotation = rotation_of(buffer, index, place_, analyzer_);
    if (loops.size() == axes_.size()) {
      access.nest = threads_.front().address();
      access.owner = owner_of(index, loops);
    }
    to.push_back(std::move(access));
  }

  std::optional<std::vector<Ownership>> owner_of(const Expr& index, const std::map<ThreadAxis, const For*>& loops) {
    std::vector<Ownership> owner;
    for (const auto& [axis, loop] : loops) {
      const std::optional<Linear> linear = analyzer_.linear_in(index, loop->var);
      const int64_t stride = linear ? as_int(linear->stride).value_or(0) : 0;
      const int64_t extent = as_int(loop->extent).value_or(0);
      if (stride <= 0 || extent <= 0) return std::nullopt;
      if (!analyzer_.can_prove_equal(floor_mod(floor_div(index, stride), extent), loop->var)) return std::nullopt;
      owner.push_back({axis, stride, extent});
    }
    return owner;
  }

  Analyzer& analyzer_;
  VarSet written_;
  std::map<const void*, Stmt> stand_ins_;  // a store for each copy
  Stmt with_stand_ins_;
  std::map<const void*, Access> stores_;
  std::set<ThreadAxis> axes_;  // those with more than one thread
  std::vector<Stmt> threads_;  // the thread loops around the current statement, outermost first
  Surroundings place_;         // of the current statement
  Touches started_;            // by the asynchronous copies so far
  Touches awaited_;            // by all of them
};

}  // namespace

Function insert_barriers(const Function& function, const Target& /*target*/) {
  Analyzer analyzer(function, Arithmetic::values);
  analyzer.bind_all(function.body);
  return rewrite_thread_nests(function,
                              [&](const Stmt& kernel) { return BarrierPlanner(kernel, analyzer).plan(kernel); });
}

}  // namespace treadle
