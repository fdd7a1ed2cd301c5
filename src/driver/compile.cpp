#include "driver/compile.h"

#include "codegen/llvm/jit.h"
#include "driver/cache/cache.h"
#include "driver/cache/key.h"
#include "driver/gpus.h"
#include "driver/inline_calls.h"
#include "driver/recipe.h"
#include "rules/automatic.h"

namespace treadle {
namespace {

Lowered lower_variant(const Recipe& recipe, const Assumptions& assumptions) {
  const auto schedule = [&](const Function& function) {
    if (!recipe.needs_schedule) return function;
    return schedule_stages({function, recipe.target, recipe.options.choices, nullptr, scope_of(assumptions)});
  };
  return recipe.lowered(assumptions, schedule, recipe.options.observer);
}

runtime::Program build(const Recipe& recipe, const Assumptions& assumptions) {
  const SiteScope here(recipe.function.site);
  auto [kernels, plan] = lower_variant(recipe, assumptions);
  const Target& target = recipe.target;
  runtime::Program program;
  if (!kernels.empty()) {
    program = target.is_gpu() ? gpu_back_end(target.kind).generate(kernels, target, recipe.options)
                              : compile_for_cpu(kernels, target);
  }
  if (program.kernels.empty()) program.kernels = runtime::make_kernels(program.code);
  program.plan = std::move(plan);
  return program;
}

runtime::Program fetch_or_build(const std::shared_ptr<const Recipe>& recipe, const Assumptions& assumptions) {
  const std::optional<Cache> cache = Cache::from_environment();
  const std::optional<std::string> key = cache ? cache_key(*recipe, assumptions) : std::nullopt;
  if (std::optional<runtime::Program> found = key ? cache->find(*key) : std::nullopt) {
    // CUDA is the only kind that is both cached and simulated.
    found->for_simulator = std::make_shared<runtime::LazyProgram>([=] {
      auto [kernels, plan] = lower_variant(*recipe, assumptions);
      runtime::Program program = simulate_cuda(kernels);
      program.plan = std::move(plan);
      return program;
    });
    return *std::move(found);
  }
  runtime::Program program = build(*recipe, assumptions);
  if (key && program.why_unstorable.empty()) cache->keep(*key, program);
  return program;
}

/// Builds the first variant.
std::shared_ptr<const runtime::Function> function_of(const Recipe& recipe, std::vector<runtime::Variant> variants) {
  const Target& target = recipe.target;
  const auto device = target.is_gpu() ? gpu_back_end(target.kind).device : runtime::Device::Kind::cpu;
  auto compiled = std::make_shared<const runtime::Function>(recipe.interface.signature, device, std::move(variants));
  compiled->program(0);
  return compiled;
}

void add_function(const Function& function, const Target& target, const CompileOptions& options,
                  runtime::Module& module) {
  const SiteScope here(function.site);
  const auto recipe = std::make_shared<Recipe>(recipe_for(function, target, options));
  std::vector<runtime::Variant> variants;
  for (const Assumptions& assumptions : recipe->variants()) {
    variants.push_back({guard_of(assumptions, recipe->function, recipe->interface),
                        [=] { return fetch_or_build(recipe, assumptions); }});
  }
  auto compiled = function_of(*recipe, std::move(variants));
  recipe->options.observer = nullptr;
  module.recipes[compiled->signature().name] = recipe;
  module.functions.push_back(std::move(compiled));
}

}  // namespace

Target resolve(Target target) {
  const auto resolver = target.is_gpu() ? gpu_back_end(target.kind).resolve : resolve_cpu;
  return resolver(std::move(target));
}

runtime::Module compile_variant(const Recipe& recipe, const Assumptions& assumptions) {
  const runtime::Variant only{guard_of(assumptions, recipe.function, recipe.interface),
                              [=] { return build(recipe, assumptions); }};
  return {{function_of(recipe, {only})}, recipe.interface.signature.name};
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
