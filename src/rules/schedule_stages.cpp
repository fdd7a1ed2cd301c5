// Cuts a function into kernels. Each goes to the first rule that takes the stages at the front, and takes as many of
// them as it can. What none takes gets the fallback.

#include <algorithm>

#include "ir/operators.h"
#include "rules/automatic.h"
#include "rules/bound_loops.h"
#include "rules/fallback.h"
#include "rules/rules.h"

namespace treadle {
namespace {

struct ListedRule {
  std::string_view name;
  Rule* apply;
};

constexpr ListedRule kCpuRules[] = {
    {"product", product_on_cpu},
    {"reduction", reduce_on_cpu},
    {"map", map_on_cpu},
};

constexpr ListedRule kGpuRules[] = {
    {"few rows", few_rows},
    {"product on tensor cores", product_on_tensor_cores},
    {"contraction by threads", contraction_by_threads},
    {"reduction", reduce_on_gpu},
    {"map", map_on_gpu},
};

Verdict map_by(Stmt (*rule)(const FlatMap&, const RuleContext&, Analyzer&), const Stages& stages,
               const RuleContext& context, Analyzer& analyzer) {
  const std::optional<Map>& map = stages.rest.front().map;
  if (!map) return Declined{"it is not a nest of independent stores"};
  const FlatMap flat = flatten(*map, analyzer);
  return Scheduled{.body = flat.declare_views(rule(flat, context, analyzer))};
}

bool touches(const StorageUse& use, const Buffer& buffer) {
  return use.read.contains(buffer->data) || use.written.contains(buffer->data);
}

bool has_loop_of_a_kind(const Stmt& nest) {
  bool found = false;
  walk(nest, [&](const For& loop) { found |= loop.kind != LoopKind::serial; });
  return found;
}

class StageScheduler {
 public:
  using Observer = std::function<void(Decision&)>;

  /// With `around`, the stages are one iteration of its loops.
  StageScheduler(const RuleContext& context, const Observer& observer, const BoundNest* around = nullptr)
      : context_(context),
        observer_(observer),
        around_(around),
        sizes_(layout_variables(context.function)),
        host_(context.function),
        as_written_(context.function, Arithmetic::indices),
        analyzer_(context.function, Arithmetic::values) {
    for (const Parameter& parameter : context.function.parameters) parameters_.insert(parameter.var);
    for (const For& loop : around ? around->loops : std::vector<For>()) {
      sizes_.insert(loop.var);
      as_written_.bind_range(loop.var, loop.extent);
      analyzer_.bind_range(loop.var, loop.extent);
    }
  }

  /// A kernel is absent if it cannot run under the loops around.
  std::vector<Stmt> schedule(std::vector<Stmt> nests, const BufferSet& temporaries) {
    // A jump out of the function crosses stages, so they must stay together.
    if (const Stmt whole = sequence(nests); jumps_out(whole)) nests = {whole};
    std::vector<Stage> stages;
    for (const Stmt& nest : nests) stages.push_back(recognise(nest));
    std::vector<Stmt> kernels;
    for (std::span<const Stage> rest = stages; !rest.empty();) {
      const SiteScope here(rest.front().nest.site());
      if (const Stmt finished = finish_bound(rest.front(), stages, temporaries)) {
        kernels.push_back(finished);
        rest = rest.subspan(1);
        continue;
      }
      const RuleContext context = context_.within(std::to_string(stages.size() - rest.size()));
      Decision decision = decide({rest, temporaries, parameters_}, context);
      if (observer_ && decision.body) observer_(decision);
      kernels.push_back(decision.body);
      rest = rest.subspan(decision.stages.size());
    }
    return kernels;
  }

 private:
  Stage recognise(const Stmt& nest) {
    const SiteScope here(nest.site());
    Stage stage{nest, storage_use(nest)};
    if (has_loop_of_a_kind(nest)) return stage;
    stage.map = as_map(nest, sizes_, as_written_);
    if (stage.map && !admit(stage.map->axes)) stage.map.reset();
    if (!stage.map) stage.reduction = as_reduction(nest, sizes_, as_written_);
    if (stage.reduction && !(admit(stage.reduction->axes) && admit(stage.reduction->summed))) stage.reduction.reset();
    return stage;
  }

  /// Whether kernels can be launched over these axes.
  bool admit(const std::vector<Axis>& axes) {
    for (const Axis& axis : axes) analyzer_.bind_range(axis.var, axis.extent);
    return !context_.target.is_gpu() ||
           std::ranges::all_of(axes, [&](const Axis& axis) { return host_.can_evaluate(axis.extent); });
  }

  Decision decide(const Stages& stages, const RuleContext& context) {
    const auto placed = [&](const Stmt& kernels) { return around_ ? around_->launch(kernels) : kernels; };
    Decision::Notes declined;
    using Rules = std::span<const ListedRule>;
    for (const auto& [name, apply] : context_.target.is_gpu() ? Rules(kGpuRules) : Rules(kCpuRules)) {
      Verdict verdict = apply(stages, context, analyzer_);
      auto* const scheduled = std::get_if<Scheduled>(&verdict);
      if (const Stmt body = scheduled ? placed(scheduled->body) : Stmt()) {
        return {stages.rest.first(scheduled->stages), std::string(name), std::move(scheduled->facts), declined, body};
      }
      declined.emplace_back(name, scheduled ? "it needs the host for each iteration of the bound loops"
                                            : std::get<Declined>(verdict).reason);
    }
    const Stmt body = placed(spread_nest(stages.rest.front().nest, context_.target, host_, as_written_));
    return {stages.rest.first(1), std::string(Decision::kFallback), {}, declined, body};
  }

  /// Nothing unless the stage's outer loops are bound to blocks, and all that is under them can be scheduled.
  Stmt finish_bound(const Stage& stage, const std::vector<Stage>& all, const BufferSet& temporaries) {
    const std::vector<BoundNest> parts = as_bound_nests(stage.nest, as_written_);
    if (parts.empty()) return {};
    BufferSet own = temporaries;
    for (const Stage& other : all) {
      std::erase_if(own, [&](const Buffer& buffer) { return &other != &stage && touches(other.use, buffer); });
    }
    // The user's loops are what fills the GPU, and the host cannot describe each iteration's operands to TMA.
    Target share = context_.target;
    share.processors = 1;
    if (share.kind == TargetKind::cuda) share.arch = fmt::format("sm_{}", share.compute_capability());
    const RuleContext context{context_.function, share, context_.choices, nullptr, std::nullopt};
    std::vector<Stmt> kernels;
    for (const BoundNest& part : parts) {
      for (const Stmt& kernel : StageScheduler(context, observer_, &part).schedule(part.stages, own)) {
        if (!kernel) return {};
        kernels.push_back(kernel);
      }
    }
    return sequence(kernels);
  }

  const RuleContext& context_;
  const Observer& observer_;
  const BoundNest* around_;
  VarSet sizes_;
  VarSet parameters_;
  Host host_;
  Analyzer as_written_;
  Analyzer analyzer_;  // what is still int32 in a map is meant to wrap
};

}  // namespace

Verdict map_on_cpu(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  return map_by(schedule_cpu_map, stages, context, analyzer);
}

Verdict map_on_gpu(const Stages& stages, const RuleContext& context, Analyzer& analyzer) {
  return map_by(schedule_gpu_map, stages, context, analyzer);
}

Function schedule_stages(const RuleContext& context, const std::function<void(Decision&)>& observer) {
  return rewrite_stages(context.function, [&](std::vector<Stmt> nests, BufferSet& temporaries) {
    const std::vector<Stmt> kernels = StageScheduler(context, observer).schedule(std::move(nests), temporaries);
    StorageUse use = storage_use(sequence(kernels));
    walk(sequence(kernels), [&](const View& view) { use.read.insert(view.buffer->data); });
    std::erase_if(temporaries, [&](const Buffer& buffer) { return !touches(use, buffer); });
    return kernels;
  });
}

}  // namespace treadle
