// Cuts a function into kernels. Each goes to the first rule that takes the stages at the front, and takes as many of
// them as it can. What none takes gets the fallback.

#include <algorithm>

#include "ir/operators.h"
#include "rules/automatic.h"
#include "rules/fallback.h"
#include "rules/rules.h"

namespace treadle {
namespace {

struct NamedRule {
  std::string_view name;
  Rule* apply;
};

constexpr NamedRule kCpuRules[] = {
    {"map", map_on_cpu},
};

constexpr NamedRule kGpuRules[] = {
    {"few_rows", few_rows},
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

class StageScheduler {
 public:
  explicit StageScheduler(const RuleContext& context)
      : context_(context),
        sizes_(layout_variables(context.function)),
        host_(context.function),
        as_written_(context.function, Arithmetic::indices),
        analyzer_(context.function, Arithmetic::values) {
    for (const Parameter& parameter : context.function.parameters) parameters_.insert(parameter.var);
  }

  std::vector<Stmt> schedule(std::vector<Stmt> nests, BufferSet& temporaries) {
    // A jump out of the function crosses stages, so they must stay together.
    if (const Stmt whole = sequence(nests); jumps_out(whole)) nests = {whole};
    std::vector<Stage> stages;
    for (const Stmt& nest : nests) stages.push_back(recognise(nest));
    std::vector<Stmt> kernels;
    for (std::span<const Stage> rest = stages; !rest.empty();) {
      const Scheduled scheduled = schedule_front({rest, temporaries, parameters_});
      kernels.push_back(scheduled.body);
      rest = rest.subspan(scheduled.stages);
    }
    StorageUse use = storage_use(sequence(kernels));
    walk(sequence(kernels), [&](const View& view) { use.read.insert(view.buffer->data); });
    std::erase_if(temporaries, [&](const Buffer& buffer) {
      return !use.read.contains(buffer->data) && !use.written.contains(buffer->data);
    });
    return kernels;
  }

 private:
  Stage recognise(const Stmt& nest) {
    const SiteScope here(nest.site());
    Stage stage{nest, storage_use(nest), as_map(nest, sizes_, as_written_)};
    if (stage.map && !admit(stage.map->axes)) stage.map.reset();
    if (!stage.map && context_.target.is_gpu()) stage.reduction = as_reduction(nest, sizes_, as_written_);
    if (stage.reduction && !(admit(stage.reduction->axes) && admit(stage.reduction->summed))) stage.reduction.reset();
    return stage;
  }

  /// Whether kernels can be launched over these axes.
  bool admit(const std::vector<Axis>& axes) {
    for (const Axis& axis : axes) analyzer_.bind_range(axis.var, axis.extent);
    return !context_.target.is_gpu() ||
           std::ranges::all_of(axes, [&](const Axis& axis) { return host_.can_evaluate(axis.extent); });
  }

  Scheduled schedule_front(const Stages& stages) {
    const Stmt& first = stages.rest.front().nest;
    const SiteScope here(first.site());
    using Rules = std::span<const NamedRule>;
    for (const NamedRule& rule : context_.target.is_gpu() ? Rules(kGpuRules) : Rules(kCpuRules)) {
      Verdict verdict = rule.apply(stages, context_, analyzer_);
      if (auto* scheduled = std::get_if<Scheduled>(&verdict)) return std::move(*scheduled);
    }
    return {.body = spread_nest(first, context_.target, host_, as_written_)};
  }

  const RuleContext& context_;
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

Function schedule_stages(const RuleContext& context) {
  return rewrite_stages(context.function, [&](std::vector<Stmt> nests, BufferSet& temporaries) {
    return StageScheduler(context).schedule(std::move(nests), temporaries);
  });
}

}  // namespace treadle
