#include "driver/in_place.h"

#include "arith/dependence.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

bool repeats(const Stmt* stmt) { return stmt->as<For>() || stmt->as<While>() || stmt->as<Launch>(); }

/// Whether `read` is over, in every iteration, before `write` begins. The two are in one list, in program order.
bool comes_before(const Access& read, const Access& write) {
  const auto same = [](const Stmt* a, const Stmt* b) { return a->same_as(*b); };
  const auto fork = std::ranges::mismatch(read.path, write.path, same).in1;
  return &read < &write && std::none_of(read.path.begin(), fork, repeats);
}

/// Whether `write` stores to each element at most once, counting every thread that runs it.
bool writes_once(const Access& write, Analyzer& analyzer) {
  const auto outermost = std::ranges::find_if(write.path, repeats);
  if (outermost == write.path.end()) return true;
  const VarSet loops = write.loop_variables();
  bool runs_again = std::ranges::any_of(write.path, [](const Stmt* stmt) { return stmt->as<While>() != nullptr; });
  walk(**outermost, [&](const For& loop) { runs_again |= loop.is_launched() && !loops.contains(loop.var); });
  const std::optional<VarSet> pinned = pinned_variables(write, write, loops, analyzer);
  const auto is_pinned = [&](const LoopRange& loop) {
    return !pinned || pinned->contains(loop.var) || is_constant(loop.extent, 1);
  };
  return !runs_again && std::ranges::all_of(write.loops, is_pinned);
}

bool has_same_layout(const Buffer& a, const Buffer& b, Analyzer& analyzer) {
  const auto equal = [&](const Expr& x, const Expr& y) { return analyzer.can_prove_equal(x, y); };
  return a->type.bytes() == b->type.bytes() && std::ranges::equal(a->shape, b->shape, equal);
}

}  // namespace

std::vector<std::pair<int, int>> in_place_pairs(const Function& function) {
  Analyzer analyzer(function, Arithmetic::indices);
  const std::vector<Access> accesses = accesses_in(function.body, analyzer);
  VarMap<AccessList> by_data = by_storage(accesses);
  const auto same_index = [&](const Expr& a, const Expr& b) { return a && b && analyzer.can_prove_equal(a, b); };

  std::vector<std::pair<int, int>> pairs;
  for (int out = 0; out < std::ssize(function.parameters); ++out) {
    const Buffer& output = function.parameters[out].buffer;
    if (!output) continue;
    const AccessList& of_output = by_data[output->data];
    const auto first_write = std::ranges::find_if(of_output, &Access::is_write);
    if (first_write == of_output.end()) continue;
    const Access& write = **first_write;
    const bool is_elementwise = write.buffer == output && writes_once(write, analyzer);

    const auto is_safe = [&](const Access* read) {
      if (read->is_write) return false;
      if (comes_before(*read, write)) return true;
      // Another write inside the same loops could reach an element before this read does.
      const auto waits = [&](const Access* other) {
        return other == &write || !other->is_write || comes_before(*read, *other);
      };
      return is_elementwise && read->buffer && read->path.back()->same_as(*write.path.back()) &&
             std::ranges::equal(read->indices, write.indices, same_index) && std::ranges::all_of(of_output, waits);
    };
    for (int in = 0; in < std::ssize(function.parameters); ++in) {
      const Buffer& input = function.parameters[in].buffer;
      if (!input || in == out || !has_same_layout(input, output, analyzer)) continue;
      if (std::ranges::all_of(by_data[input->data], is_safe)) pairs.emplace_back(std::minmax(in, out));
    }
  }
  return pairs;
}

}  // namespace treadle
