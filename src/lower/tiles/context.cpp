#include "lower/tiles/context.h"

#include <algorithm>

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

std::vector<bool> Context::arrivals(ThreadGroup group) {
  const int64_t size = size_of(group);
  const int64_t total = size_of(ThreadGroup::block);
  const Var which("group");
  const Var member("member");
  analyzer_.bind_range(which, constant(kInt32, total / size));
  analyzer_.bind_range(member, constant(kInt32, size));
  const Expr thread = which * size + member;
  VarMap<Expr> coordinates;
  int64_t weight = 1;
  for (const auto& [var, extent] : thread_axes()) {
    coordinates[var] = cast(var.type(), floor_mod(floor_div(thread, weight), extent));
    weight *= extent;
  }
  const auto by_thread = [&](const Expr& guard) {
    const Expr whole = substitute(substitute(guard, all_values_), coordinates);
    return analyzer_.simplify(rewrite(whole, [&](const Expr& part) -> std::optional<Expr> {
      const auto* choice = part.as<Select>();
      if (choice && part.type() == kBool && is_false(choice->otherwise)) return both(choice->condition, choice->then);
      if (!is_call_of(part, Intrinsic::elect)) return std::nullopt;
      return eq(floor_mod(thread, threads_in(ThreadGroup::warp)), 0);
    }));
  };

  std::vector arrives(total, true);
  for (const Expr& guard : guards) {
    for (const Expr& condition : conjuncts(by_thread(guard))) {
      const std::optional<runtime::Formula> test = to_formula(condition, {{which, 0}, {member, 1}});
      const auto differs = [&](const Expr& influence) { return uses(by_thread(influence), member); };
      if (!test && std::ranges::none_of(influences_on(condition), differs)) continue;
      if (!test) {
        throw ProgramError("the threads of a {} share this work, but which of them get here is not known", group)
            .note(guard.site(), "this may differ between them")
            .help("test only thread ids and constants there, or move the test inside a `T.spread` loop");
      }
      for (int64_t each = 0; each < total; ++each) {
        const std::array frame{static_cast<uint64_t>(each / size), static_cast<uint64_t>(each % size)};
        if (runtime::evaluate(*test, frame) == 0) arrives[each] = false;
      }
    }
  }
  return arrives;
}

Team Context::team(ThreadGroup group) {
  const int64_t size = size_of(group);
  if (size == 1) return {constant(kInt32, 0)};
  const std::vector<bool> arrives = arrivals(group);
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
