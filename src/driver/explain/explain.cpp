// Lowering keeps each statement's site. So every group of stages is given a site of its own, by which its kernels are
// found afterwards.

#include "driver/explain/explain.h"

#include <algorithm>
#include <ranges>

#include "codegen/cuda/cubin.h"
#include "codegen/cuda/emit.h"
#include "codegen/cuda/nvrtc.h"
#include "driver/explain/launches.h"
#include "driver/explain/work.h"
#include "driver/recipe.h"
#include "ir/operators.h"
#include "ir/substitute.h"
#include "rules/automatic.h"
#include "schedule/tree.h"

namespace treadle {
namespace {

struct MarkedGroup {
  Explanation::Group group;
  Site mark;
  Stmt counted;  ///< what its work is counted in
  StorageUse use;

  bool has(const Stmt& stmt) const { return stmt.site().file == mark.file; }
};

/// The buffers that outlive `stmt` and that it writes, in order.
std::vector<std::string> results_of(const Stmt& stmt) {
  std::vector<std::string> names;
  const VarSet written = storage_use(stmt).written;
  const auto note = [&](const Buffer& buffer) {
    const bool is_result = buffer->scope == Scope::global && written.contains(buffer->data);
    if (is_result && std::ranges::count(names, buffer->name) == 0) names.push_back(buffer->name);
  };
  walk(
      stmt, [&](const Store& store) { note(store.buffer); }, [&](const AddressOf& address) { note(address.buffer); },
      [&](const Block& block) {
        for (const Match& each : block.matches) note(each.source.buffer);
      });
  return names;
}

VarMap<Expr> values_of(const std::map<std::string, int64_t>& sizes, const Recipe& recipe) {
  VarMap<Expr> values;
  std::set<std::string> names;
  const VarSet extents = size_variables(recipe.function);
  for (const auto& [var, slot] : recipe.interface.slots) {
    if (!var.type().is_integer()) continue;
    names.insert(var.name());
    const auto given = sizes.find(var.name());
    if (given == sizes.end()) continue;
    values[var] = constant(var.type(), given->second);
    if (as_int(values[var]) != given->second || (extents.contains(var) && given->second < 0))
      throw ArgumentError("`{}` cannot be {}", var, given->second);
  }
  for (const auto& [name, value] : sizes) {
    if (names.contains(name)) continue;
    throw ArgumentError("`{}` has no size called `{}`", recipe.function.name, name)
        .help("{}", names.empty() ? "its sizes are all constant" : "its sizes are: " + join(names));
  }
  return values;
}

class Explainer {
 public:
  Explainer(const Recipe& recipe, const Assumptions& assumptions, const VarMap<Expr>& values)
      : recipe_(recipe), assumptions_(assumptions), values_(values), frame_(values, recipe.interface) {
    lowered_ = recipe.lowered(
        assumptions, [&](const Function& function) { return schedule(function); },
        [&](std::string_view pass, const Function& function) {
          // By now every product on tensor cores is an instruction of each thread, and no arithmetic is emulated yet.
          if (pass == "form_launches" && !recipe.needs_schedule) count_launches_of(function);
        });
  }

  bool suits_sizes() const { return !lowered_.plan.requirement || frame_.value(*lowered_.plan.requirement) != 0; }

  Explanation explanation() {
    Launches launches = launches_of(lowered_, frame_);
    add_registers(launches);
    Explanation result{recipe_.function.name, target_text(), assumed(), std::move(launches.workspaces)};
    for (MarkedGroup& marked : groups_) {
      for (const auto& [number, kernel] : launches.kernels) {
        bool is_own = false;
        walk(lowered_.kernels[number].body, [&](const Stmt& stmt) { is_own |= marked.has(stmt); });
        if (is_own) marked.group.kernels.push_back(kernel);
      }
      if (!recipe_.target.is_gpu()) add_cpu_facts(marked);
      add_work(marked);
      result.groups.push_back(std::move(marked.group));
    }
    return result;
  }

 private:
  Function schedule(Function function) {
    parameters_ = function.parameters;
    for (const Var& var : layout_variables(function)) derive(var);
    if (!recipe_.needs_schedule) {
      function.body = mark_as_written(function.body);
      return function;
    }
    const RuleContext context{function, recipe_.target, recipe_.options.choices, nullptr, scope_of(assumptions_)};
    return schedule_stages(context, [&](Decision& decision) {
      std::vector<Stmt> nests;
      for (const Stage& stage : decision.stages) nests.push_back(stage.nest);
      Explanation::Group group{.rule = decision.rule, .facts = decision.facts, .declined = decision.declined};
      decision.body = mark(std::move(group), sequence(nests), nests.front().site(), decision.body);
    });
  }

  /// A size that is taken to be a multiple has been replaced by a new variable times that.
  void derive(const Var& var) {
    for (const auto& [size, multiple] : assumptions_.multiples) {
      if (var.name() == name_of_quotient(size, multiple) && values_.contains(size))
        values_[var] = floor_div(values_.at(size), multiple);
    }
  }

  Stmt mark_as_written(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (recipe_.target.is_gpu() && !stmt.as<Launch>() && !(loop && loop->is_launched()))
      return map_children(stmt, [&](const Stmt& child) { return mark_as_written(child); });
    return mark({.rule = recipe_.scheduled_by.empty() ? "as written" : recipe_.scheduled_by}, stmt, stmt.site(), stmt);
  }

  Stmt mark(Explanation::Group group, const Stmt& source, Site site, const Stmt& body) {
    group.stages = results_of(source);
    if (site) group.site = fmt::format("{}:{}", site.file->path, site.line);
    for (const std::string& rule : recipe_.declined_by | std::views::reverse)
      group.declined.insert(group.declined.begin(), {rule, "it returned no schedule"});
    site.file = std::make_shared<const SourceFile>(site ? *site.file : SourceFile());
    groups_.push_back({std::move(group), site, source, storage_use(body)});
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Stmt> {
      const SiteScope here(site);
      return match(stmt, [](const auto& node) { return Stmt(node); });
    });
  }

  void count_launches_of(const Function& function) {
    walk(function.body, [&](const Stmt& stmt) {
      for (MarkedGroup& marked : groups_) {
        if (!stmt.as<Launch>() || !marked.has(stmt)) continue;
        marked.counted = stmt;
        marked.use = storage_use(stmt);
      }
    });
  }

  Explanation::Amount amount(const Expr& count) const {
    const Expr simple = Analyzer(Arithmetic::indices).simplify(substitute(count, values_));
    if (const std::optional<int64_t> number = as_int(simple)) return *number;
    return without_casts(to_string(simple));
  }

  void add_work(MarkedGroup& marked) const {
    const Work work = work_in(marked.counted, parameters_);
    const auto bytes_of = [&](const VarSet& storage) {
      Expr sum = int64(0);
      for (const auto& [data, bytes] : work.bytes) sum = storage.contains(data) ? sum + bytes : sum;
      return amount(sum);
    };
    marked.group.bytes_read = bytes_of(marked.use.read);
    marked.group.bytes_written = bytes_of(marked.use.written);
    if (work.operations) marked.group.operations = amount(work.operations);
    marked.group.is_exact = work.is_exact;
  }

  void add_cpu_facts(MarkedGroup& marked) const {
    bool is_parallel = false;
    int lanes = 1;
    for (const Function& kernel : lowered_.kernels) {
      walk(kernel.body, [&](const Stmt& stmt) {
        if (!marked.has(stmt)) return;
        if (const auto* loop = stmt.as<For>()) is_parallel |= loop->kind == LoopKind::parallel;
        if (const auto* store = stmt.as<Store>()) lanes = std::max<int>(lanes, store->value.type().lanes);
      });
    }
    marked.group.facts.emplace_back("threads", is_parallel ? "all" : "one");
    if (lanes > 1) marked.group.facts.emplace_back("vectors", fmt::format("{} lanes", lanes));
  }

  /// What a callback makes of the source is not known here.
  void add_registers(Launches& launches) const {
    const CudaCallbacks& callbacks = recipe_.options.cuda_callbacks;
    const bool is_ours = !callbacks.postprocess && !callbacks.compile;
    if (recipe_.target.kind != TargetKind::cuda || launches.kernels.empty() || !is_ours || !has_nvrtc()) return;
    const CudaSource source = emit_cuda(lowered_.kernels, recipe_.target);
    const auto resources = thread_resources(compile_cubin(source.text, recipe_.target));
    for (auto& [number, kernel] : launches.kernels) {
      const auto found = resources.find(source.kernel_names[number]);
      if (found == resources.end()) continue;
      kernel.registers = found->second.registers;
      kernel.local_bytes = found->second.local_bytes;
    }
  }

  std::string target_text() const {
    const Target& target = recipe_.target;
    return target.arch.empty() ? to_string(target.kind) : fmt::format("{} ({})", target.kind, target.arch);
  }

  std::vector<std::string> assumed() const {
    std::vector<std::string> texts;
    if (assumptions_.is_aligned) texts.emplace_back("tensors start at multiples of 16 bytes");
    if (assumptions_.is_out_of_place) texts.emplace_back("no output is an input");
    for (const auto& [size, multiple] : assumptions_.multiples) {
      if (multiple > 1) texts.push_back(fmt::format("{} is {} * {}", size, multiple, name_of_quotient(size, multiple)));
    }
    if (lowered_.plan.requirement) texts.emplace_back("indices fit in 32 bits");
    return texts;
  }

  const Recipe& recipe_;
  const Assumptions& assumptions_;
  VarMap<Expr> values_;
  PartialFrame frame_;
  std::vector<Parameter> parameters_;  // of the specialised function
  std::vector<MarkedGroup> groups_;
  Lowered lowered_;
};

}  // namespace

Explanation explain(const Recipe& recipe, const std::map<std::string, int64_t>& sizes) {
  const VarMap<Expr> values = values_of(sizes, recipe);
  const auto may_hold = [&](const auto& entry) {
    return !values.contains(entry.first) || is_constant(floor_mod(values.at(entry.first), entry.second), 0);
  };
  for (const Assumptions& assumptions : recipe.variants()) {
    if (!std::ranges::all_of(assumptions.multiples, may_hold)) continue;
    if (Explainer explainer(recipe, assumptions, values); explainer.suits_sizes()) return explainer.explanation();
  }
  broken("the last variant takes any sizes");
}

}  // namespace treadle
