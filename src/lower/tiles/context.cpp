#include "lower/tiles/context.h"

#include <algorithm>
#include <set>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/tensor_operand.h"
#include "lower/interface.h"
#include "runtime/formula.h"

namespace treadle::tiles {

Context::Context(const Function& function, const Target& target)
    : target_(target), analyzer_(function, Arithmetic::indices) {}

void Context::enter(const Stmt& stmt) {
  analyzer_.bind(stmt);
  if (const auto* launch = stmt.as<Launch>()) indices_ = launch->indices;
  if (const auto* store = stmt.as<Store>(); store && store->buffer->scope == Scope::local) {
    std::vector<Expr>& influences = influences_[store->buffer->data];
    influences.push_back(store->value);
    influences.insert(influences.end(), guards.begin(), guards.end());
  }
  const auto* let = stmt.as<Let>();
  if (!let) return;
  if (let->value.effect() == Effect::none && !let->var.type().is_float()) pure_values_[let->var] = resolved(let->value);
  all_values_[let->var] = substitute(let->value, all_values_);
}

Expr Context::resolved(const Expr& expr) const { return substitute(expr, pure_values_); }

Expr Context::unless_known(const Expr& condition) {
  Expr rest;
  for (const Expr& part : conjuncts(condition)) {
    if (!analyzer_.can_prove(resolved(part))) rest = both(rest, part);
  }
  return rest;
}

std::vector<std::pair<Var, int64_t>> Context::thread_axes() const {
  if (!indices_) {
    throw ProgramError("threads can only share a tile inside a kernel").help("put this under `with T.kernel():`");
  }
  std::vector<std::pair<Var, int64_t>> axes;
  int64_t total = 1;
  for (const ThreadIndex& index : *indices_) {
    if (!is_thread_axis(index.axis)) continue;
    const int64_t extent = as_int(index.extent).value_or(0);
    if (extent < 1 || extent > kMostBlockThreads / total) {
      throw ProgramError("a kernel with tiles needs a constant number of threads, up to {}, but `{}` has {}",
                         kMostBlockThreads, index.axis, index.extent);
    }
    total *= extent;
    axes.emplace_back(index.var, extent);
  }
  return axes;
}

int64_t Context::size_of(ThreadGroup group) const {
  if (group == ThreadGroup::thread) return 1;
  if (group == ThreadGroup::cluster) {
    throw ProgramError("the blocks of a cluster cannot share one tile operation").help("give each `cta` its part");
  }
  int64_t total = 1;
  for (const auto& [var, extent] : thread_axes()) total *= extent;
  if (group == ThreadGroup::block) return total;
  if (total % threads_in(group) == 0) return threads_in(group);
  throw ProgramError("a {} has {} threads, but this kernel's {} are not a multiple of that", group, threads_in(group),
                     total);
}

Expr Context::thread_in(ThreadGroup group) const {
  Expr thread = constant(kInt32, 0);
  if (group == ThreadGroup::thread) return thread;
  int64_t total = 1;
  for (const auto& [var, extent] : thread_axes()) {
    thread = thread + cast(kInt32, var) * total;
    total *= extent;
  }
  return size_of(group) == total ? thread : floor_mod(thread, size_of(group));
}

std::vector<Expr> Context::influences_on(const Expr& expr) const {
  std::vector found{expr};
  VarSet seen;
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Var& storage : storage_use(substitute(found[next], all_values_)).read) {
      if (!influences_.contains(storage) || !seen.insert(storage).second) continue;
      std::ranges::copy_if(influences_.at(storage), std::back_inserter(found), [&](const Expr& influence) {
        return std::ranges::none_of(guards, [&](const Expr& guard) { return guard.same_as(influence); });
      });
    }
  }
  return found;
}

/// Which of the block's threads pass the guards that tell a group's threads apart, found by trying each.
class Context::Arrivals {
 public:
  Arrivals(Context& context, ThreadGroup group)
      : context_(context), size_(context.size_of(group)), arrives_(context.size_of(ThreadGroup::block), true) {
    context.analyzer_.bind_range(which_, constant(kInt32, std::ssize(arrives_) / size_));
    context.analyzer_.bind_range(member_, constant(kInt32, size_));
    int64_t weight = 1;
    for (const auto& [var, extent] : context.thread_axes()) {
      coordinates_[var] = cast(var.type(), floor_mod(floor_div(thread(), weight), extent));
      weight *= extent;
    }
    const auto traced = [&](const Expr& expr) { return by_thread(substitute(expr, context.all_values_)); };
    std::vector<std::pair<Expr, Site>> unknown;
    for (const Expr& guard : context.guards) {
      for (const Expr& condition : conjuncts(traced(guard))) {
        const Values passes = values_of(condition);
        if (passes.empty()) unknown.emplace_back(condition, guard.site());
        for (size_t each = 0; each < passes.size(); ++each) arrives_[each] = arrives_[each] && passes[each] != 0;
      }
    }
    for (const auto& [condition, site] : unknown) {
      const auto is_divided = [&](const Expr& influence) { return may_differ(traced(influence)); };
      if (std::ranges::none_of(context.influences_on(condition), is_divided)) continue;
      throw ProgramError("the threads of a {} share this work, but which of them get here is not known", group)
          .note(site, "this may differ between them")
          .help("test only thread ids and constants there, or move the test inside a `T.spread` loop");
    }
  }

  const std::vector<bool>& arrives() const { return arrives_; }

  /// `expr` in terms of the thread's group and its number in that, as the other methods take it.
  Expr by_thread(const Expr& expr) const {
    const Expr whole = substitute(expr, coordinates_);
    return context_.analyzer_.simplify(rewrite(whole, [&](const Expr& part) -> std::optional<Expr> {
      const auto* choice = part.as<Select>();
      if (choice && part.type() == kBool && is_false(choice->otherwise)) return both(choice->condition, choice->then);
      if (!is_call_of(part, Intrinsic::elect)) return std::nullopt;
      return eq(floor_mod(thread(), threads_in(ThreadGroup::warp)), 0);
    }));
  }

  /// One for each of the block's threads. None if more than the thread has a say.
  using Values = std::vector<uint64_t>;
  Values values_of(const Expr& expr) const {
    const std::optional<runtime::Formula> formula = to_formula(expr, {{which_, 0}, {member_, 1}});
    Values values;
    for (uint64_t each = 0; formula && each < arrives_.size(); ++each) {
      values.push_back(runtime::evaluate(*formula, std::array{each / size_, each % size_}));
    }
    return values;
  }

  /// Whether some part of `expr` that only the thread decides differs between two of a group that arrive.
  bool may_differ(const Expr& expr) const {
    std::vector parts{expr};
    std::set<const void*> seen;
    for (size_t next = 0; next < parts.size(); ++next) {
      const Expr part = parts[next];
      if (!seen.insert(part.address()).second || !uses(part, member_) || is_settled(part)) continue;
      const Values values = values_of(part);
      if (differ(values)) return true;
      if (values.empty()) for_each_operand(part, [&](const Expr& operand) { parts.push_back(operand); });
    }
    return false;
  }

 private:
  Expr thread() const { return which_ * size_ + member_; }

  bool differ(const Values& values) const {
    std::optional<size_t> last;
    for (size_t each = 0; each < values.size(); ++each) {
      if (!arrives_[each]) continue;
      if (last && *last / size_ == each / size_ && values[*last] != values[each]) return true;
      last = each;
    }
    return false;
  }

  /// Whether this is an `or` of which one side holds in all that arrive, so that the other does not matter.
  bool is_settled(const Expr& expr) const {
    const auto* choice = expr.as<Binary>();
    const auto holds = [&](const Expr& side) {
      return std::ranges::equal(values_of(side), arrives_,
                                [](uint64_t value, bool arrives) { return value != 0 || !arrives; });
    };
    return choice && choice->op == BinaryOp::logical_or && (holds(choice->a) || holds(choice->b));
  }

  Context& context_;
  int64_t size_;
  std::vector<bool> arrives_;
  Var which_{"group"};
  Var member_{"member"};
  VarMap<Expr> coordinates_;
};

bool Context::stops_any(const Expr& is_needed, ThreadGroup group) {
  const int64_t size = size_of(group);
  if (size == 1) return false;
  const Arrivals arrivals(*this, group);
  const std::vector<bool>& arrives = arrivals.arrives();
  const Arrivals::Values needed = arrivals.values_of(arrivals.by_thread(resolved(is_needed)));
  for (int64_t each = 0; each < std::ssize(needed); ++each) {
    const auto begin = arrives.begin() + each / size * size;
    if (needed[each] != 0 && !arrives[each] && std::find(begin, begin + size, true) != begin + size) return true;
  }
  return false;
}

void Context::require_uniform(const Expr& expr, ThreadGroup group) {
  if (size_of(group) == 1) return;
  const Expr whole = resolved(expr);
  const auto is_used = [&](const auto& axis) { return uses(whole, axis.first); };
  if (whole.effect() != Effect::none || std::ranges::none_of(thread_axes(), is_used)) return;
  // What was read from memory or from another lane may well be the same for all, so it stays a name.
  const Arrivals arrivals(*this, group);
  if (!arrivals.may_differ(arrivals.by_thread(whole))) return;
  throw ProgramError("the threads of a {} share this work, but `{}` differs between them", group, expr)
      .help("name a group that agrees on it, such as `T.warp` or `T.thread`");
}

Team Context::team(ThreadGroup group) {
  const int64_t size = size_of(group);
  if (size == 1) return {constant(kInt32, 0)};
  const std::vector<bool> arrives = Arrivals(*this, group).arrives();
  std::optional<std::pair<int64_t, int64_t>> run;  // its first thread, and how many
  for (auto begin = arrives.begin(); begin != arrives.end(); begin += size) {
    const auto end = begin + size;
    const auto first = std::find(begin, end, true);
    if (first == end) continue;
    const std::pair<int64_t, int64_t> own{first - begin, std::find(first, end, false) - first};
    if (std::count(first, end, true) != own.second || run.value_or(own) != own) {
      throw ProgramError("the threads that share this work must be one run, and the same run in each {}", group)
          .help("choose them with `T.filter(id, first, end)`, or name a smaller group");
    }
    run = own;
  }
  const auto [first, count] = run.value_or(std::pair{int64_t{0}, size});
  return {count == 1 ? constant(kInt32, 0) : thread_in(group) - first, count};
}

}  // namespace treadle::tiles
