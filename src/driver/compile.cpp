#include "driver/compile.h"

#include "codegen/llvm/jit.h"
#include "driver/check_bounds.h"
#include "driver/check_nesting.h"
#include "driver/gpus.h"
#include "driver/in_place.h"
#include "driver/inline_calls.h"
#include "driver/variants.h"
#include "ir/verify.h"
#include "rules/automatic.h"

namespace treadle {
namespace {

runtime::Program generate(Lowered lowered, const Target& target, const CompileOptions& options) {
  runtime::Program program;
  if (!lowered.kernels.empty() && target.is_gpu()) {
    program = gpu_back_end(target.kind).generate(lowered.kernels, target, options);
  } else if (!lowered.kernels.empty()) {
    CpuCode code = compile_for_cpu(lowered.kernels, target);
    program = {.kernels = std::move(code.kernels), .source = std::move(code.source)};
  }
  program.plan = std::move(lowered.plan);
  return program;
}

/// What all the variants of one function are made from.
struct Recipe {
  Function function;
  bool needs_schedule;
  Interface interface;
  Target target;
  CompileOptions options;

  runtime::Program build(const Assumptions& assumptions) const {
    const SiteScope here(function.site);
    Interface specialized_interface = interface;
    Function specialized = specialize(function, assumptions, specialized_interface);
    if (needs_schedule) specialized = schedule_stages({specialized, target, options.choices});
    if (options.observer) options.observer("schedule", specialized);
    const LowerOptions lowering{assumptions.has_small_sizes, options.verifies, options.observer};
    return generate(lower(specialized, specialized_interface, target, lowering), target, options);
  }
};

std::shared_ptr<const runtime::Function> compile_function(const Function& function, const Target& target,
                                                          const CompileOptions& options) {
  const SiteScope here(function.site);
  verify(function);
  check_nesting(function);
  check_bounds(function);
  const bool needs_schedule = options.auto_schedule && !has_schedule(function);
  const auto recipe = std::make_shared<Recipe>(Recipe{needs_schedule ? fuse_producers(function) : function,
                                                      needs_schedule, interface_of(function), target, options});
  recipe->interface.signature.in_place = in_place_pairs(recipe->function);

  std::vector<runtime::Variant> variants;
  for (const Assumptions& assumptions :
       assumptions_for(recipe->function, recipe->interface, needs_schedule && target.is_gpu())) {
    variants.push_back(
        {guard_of(assumptions, recipe->function, recipe->interface), [=] { return recipe->build(assumptions); }});
  }
  const auto device = target.is_gpu() ? gpu_back_end(target.kind).device : runtime::Device::Kind::cpu;
  auto compiled = std::make_shared<const runtime::Function>(recipe->interface.signature, device, std::move(variants));
  compiled->program(0);
  recipe->options.observer = nullptr;
  return compiled;
}

}  // namespace

Target resolve(Target target) {
  const auto resolver = target.is_gpu() ? gpu_back_end(target.kind).resolve : resolve_cpu;
  return resolver(std::move(target));
}

runtime::Module compile(const Module& module, const Target& target, const CompileOptions& options) {
  const Target resolved = resolve(target);
  runtime::Module compiled;
  const Module exported = inline_calls(module);
  for (const auto& [key, original] : exported.functions) {
    Function function = original;
    function.name = key;
    compiled.functions.push_back(compile_function(function, resolved, options));
    if (exported.functions.size() == 1 || key == "main") compiled.entry = key;
  }
  return compiled;
}

}  // namespace treadle
