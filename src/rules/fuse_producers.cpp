// Computes temporaries where they are used, so that they never go through memory.
//
//   for i, j: T[i, j] = A[i // 8, j] >> 4        =>      for j, i: B[j, i] = (A[i // 8, j] >> 4) + 1
//   for j, i: B[j, i] = T[i, j] + 1
//
// A producer that is needed more than once is fused only if it is cheap. None is fused into a stage that would then
// need more buffers than one kernel may have.

#include <algorithm>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/automatic.h"
#include "rules/map.h"

namespace treadle {
namespace {

constexpr int64_t kCallCost = 16;
constexpr int64_t kLoadCost = 2;
/// What recomputing may cost, in simple operations: about that of a trip through memory.
constexpr int64_t kMostRepeatedCost = 48;
/// Of a kernel's buffers, those that are left for what a rule adds: partial sums, and an epilogue's tensors.
constexpr int kSpareBuffers = 4;

/// The value of `buffer[variables...]`.
struct Definition {
  std::vector<Var> variables;
  Expr value;
  int64_t cost = 0;  ///< with its own producers fused in
  VarSet inputs;     ///< the storage that it then reads
};

/// How the stages use one piece of storage.
struct Uses {
  std::vector<size_t> writers;
  std::vector<size_t> readers;
  int64_t loads = 0;
  bool is_reread = false;  ///< some load is inside a loop that it does not depend on
  bool escapes = false;    ///< it is reached other than by scalar loads and stores of its own buffer
};

class UseFinder : public Visitor {
 public:
  VarMap<Uses> uses;
  std::vector<VarSet> touched;  ///< by each stage

  void scan(const Stmt& stage, size_t position) {
    const StorageUse use = storage_use(stage);
    for (const Var& data : use.read) uses[data].readers.push_back(position);
    for (const Var& data : use.written) uses[data].writers.push_back(position);
    touched.push_back(use.read);
    touched.back().insert(use.written.begin(), use.written.end());
    loads_.clear();
    (*this)(stage);
  }

 private:
  void visit(const Expr& expr) override {
    if (const auto* load = expr.as<Load>(); load && loads_.insert(expr).second) {
      Uses& of_buffer = uses[load->buffer->data];
      ++of_buffer.loads;
      of_buffer.escapes |= expr.type().is_vector() || load->mask;
      of_buffer.is_reread |= variables_in(expr).size() < loops_;
    }
    visit_children(expr);
  }

  void visit(const Stmt& stmt) override {
    if (const auto* view = stmt.as<View>()) uses[view->buffer->data].escapes = true;
    if (const auto* block = stmt.as<Block>()) {
      for (const Match& match : block->matches) uses[match.source.buffer->data].escapes = true;
    }
    const auto* loop = stmt.as<For>();
    const size_t opened = (loop && !is_constant(loop->extent, 1)) || stmt.as<While>() ? 1 : 0;
    loops_ += opened;
    visit_children(stmt);
    loops_ -= opened;
  }

  std::unordered_set<Expr, ByStructure, ByStructure> loads_;
  size_t loops_ = 0;
};

class Fuser : public Rewriter {
 public:
  BufferMap<Definition> definitions;

 private:
  Expr rewrite(const Expr& expr) override {
    Expr result = rewrite_children(expr);
    const auto* load = result.as<Load>();
    const auto found = load ? definitions.find(load->buffer) : definitions.end();
    if (found == definitions.end()) return result;
    if (const auto known = expanded_.find(result); known != expanded_.end()) return known->second;
    VarMap<Expr> point;
    for (size_t axis = 0; axis < load->indices.size(); ++axis) {
      point[found->second.variables[axis]] = cast(kInt64, load->indices[axis]);
    }
    return expanded_[result] = (*this)(substitute(found->second.value, point));
  }

  Stmt rewrite(const Stmt& stmt) override {
    Stmt result = rewrite_children(stmt);
    if (!result.as<Block>()) return result;
    Block block = *result.as<Block>();
    block.reads.reset();
    block.writes.reset();
    return block;
  }

  std::unordered_map<Expr, Expr, ByStructure, ByStructure> expanded_;
};

std::optional<Definition> definition_of(const Map& map, const BufferMap<Definition>& known) {
  Definition definition{.value = map.stores[0].value};
  for (const Expr& index : map.stores[0].indices) {
    const Var var = Var::from(index);
    if (std::ranges::count(map.axes, var, &Axis::var) == 0 || std::ranges::count(definition.variables, var) > 0)
      return {};
    definition.variables.push_back(var);
  }
  if (definition.variables.size() != map.axes.size()) return std::nullopt;
  walk(
      definition.value, [&](const Call&) { definition.cost += kCallCost; },
      [&](const Binary& node) { definition.cost += node.a.type() == kInt64 ? 0 : 1; });
  for (const Expr& load : loads_of(map)) {
    const Buffer& buffer = load.as<Load>()->buffer;
    const auto fused = known.find(buffer);
    definition.cost += fused == known.end() ? kLoadCost : fused->second.cost;
    definition.inputs.merge(fused == known.end() ? VarSet{buffer->data} : VarSet(fused->second.inputs));
  }
  return definition;
}

bool should_fuse(const Definition& definition, const Var& data, size_t stage, VarMap<Uses>& uses) {
  const Uses& use = uses[data];
  if (use.escapes || use.writers != std::vector{stage} || (!use.readers.empty() && use.readers.front() <= stage))
    return false;
  if (use.readers.empty()) return true;
  for (const Var& input : definition.inputs) {
    const std::vector<size_t>& writers = uses[input].writers;
    if (uses[input].escapes || (!writers.empty() && writers.back() >= stage)) return false;
  }
  return (use.loads == 1 && !use.is_reread) || definition.cost * std::max<int64_t>(use.loads, 2) <= kMostRepeatedCost;
}

/// Gives the readers of `data` the inputs of its definition instead, unless one would then touch over `most` buffers.
bool make_room(const Definition& definition, const Var& data, UseFinder& finder, int most) {
  if (most == INT32_MAX) return true;
  const auto after = [&](size_t reader) {
    VarSet touched = finder.touched[reader];
    touched.erase(data);
    touched.insert(definition.inputs.begin(), definition.inputs.end());
    return touched;
  };
  const auto is_crowded = [&](size_t reader) {
    return std::ssize(after(reader)) > std::max<int64_t>(most - kSpareBuffers, std::ssize(finder.touched[reader]));
  };
  const std::vector<size_t>& readers = finder.uses[data].readers;
  if (std::ranges::any_of(readers, is_crowded)) return false;
  for (const size_t reader : readers) finder.touched[reader] = after(reader);
  return true;
}

}  // namespace

Function fuse_producers(const Function& function, const Target& target) {
  return rewrite_stages(without_idle_hints(function, target), [&](std::vector<Stmt> stages, BufferSet& temporaries) {
    if (temporaries.empty()) return stages;
    UseFinder finder;
    for (size_t stage = 0; stage < stages.size(); ++stage) finder.scan(stages[stage], stage);

    const VarSet sizes = layout_variables(function);
    Analyzer analyzer(function, Arithmetic::indices);
    Fuser fuser;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      const std::optional<Map> map = as_map(stages[stage], sizes, analyzer);
      if (!map || map->stores.size() != 1 || !temporaries.contains(map->stores[0].buffer)) continue;
      const Buffer& buffer = map->stores[0].buffer;
      const std::optional<Definition> definition = definition_of(*map, fuser.definitions);
      if (!definition || !should_fuse(*definition, buffer->data, stage, finder.uses)) continue;
      if (!make_room(*definition, buffer->data, finder, target.max_buffers)) continue;
      fuser.definitions[buffer] = *definition;
      temporaries.erase(buffer);
      stages[stage] = {};
    }
    for (Stmt& stage : stages) stage = fuser(stage);
    return stages;
  });
}

}  // namespace treadle
