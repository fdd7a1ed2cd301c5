#include "driver/compile.h"

#include "codegen/llvm/jit.h"
#include "driver/gpus.h"
#include "driver/inline_calls.h"
#include "driver/recipe.h"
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

runtime::Program build(const Recipe& recipe, const Assumptions& assumptions) {
  const auto schedule = [&](const Function& function) {
    return recipe.needs_schedule ? schedule_stages({function, recipe.target, recipe.options.choices}) : function;
  };
  const SiteScope here(recipe.function.site);
  return generate(recipe.lowered(assumptions, schedule, recipe.options.observer), recipe.target, recipe.options);
}

void add_function(const Function& function, const Target& target, const CompileOptions& options,
                  runtime::Module& module) {
  const SiteScope here(function.site);
  const auto recipe = std::make_shared<Recipe>(recipe_for(function, target, options));
  std::vector<runtime::Variant> variants;
  for (const Assumptions& assumptions : recipe->variants()) {
    variants.push_back(
        {guard_of(assumptions, recipe->function, recipe->interface), [=] { return build(*recipe, assumptions); }});
  }
  const auto device = target.is_gpu() ? gpu_back_end(target.kind).device : runtime::Device::Kind::cpu;
  auto compiled = std::make_shared<const runtime::Function>(recipe->interface.signature, device, std::move(variants));
  compiled->program(0);
  recipe->options.observer = nullptr;
  module.recipes[compiled->signature().name] = recipe;
  module.functions.push_back(std::move(compiled));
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
    add_function(function, resolved, options, compiled);
    if (exported.functions.size() == 1 || key == "main") compiled.entry = key;
  }
  return compiled;
}

}  // namespace treadle
