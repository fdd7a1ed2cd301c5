#include "driver/compile.h"

#include "codegen/cuda/emit.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/llvm/jit.h"
#include "driver/check_bounds.h"
#include "driver/check_nesting.h"
#include "driver/in_place.h"
#include "driver/inline_calls.h"
#include "driver/variants.h"
#include "ir/verify.h"
#include "rules/automatic.h"
#include "runtime/backend.h"
#include "simulate/kernel.h"

namespace treadle {
namespace {

runtime::Device first_gpu() { return runtime::in_use({runtime::Device::Kind::cuda}); }

/// That a block may ask for. What is not listed has at least 48 KiB.
int64_t most_shared_bytes(int capability) {
  static const std::map<int, int64_t> kKibibytes{{70, 96},  {75, 64}, {80, 163}, {86, 99},
                                                 {87, 163}, {89, 99}, {90, 227}};
  const auto known = kKibibytes.find(capability);
  return (known == kKibibytes.end() ? 48 : known->second) << 10;
}

Target resolve_cuda(Target target) {
  const std::optional<runtime::GpuProperties> device = backend_of(first_gpu()).properties(0);
  if (target.arch.empty()) {
    const int capability = device ? device->compute_capability : 80;
    target.arch = fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "");
  }
  const bool is_present = device && device->compute_capability == target.compute_capability();
  if (!target.options.contains("max_shared_memory_per_block")) {
    target.max_shared_bytes = is_present ? device->max_shared_bytes : most_shared_bytes(target.compute_capability());
  }
  if (!is_present) return target;
  target.processors = device->processors;
  target.last_cache_bytes = device->last_cache_bytes;
  return target;
}

struct CudaBuild {
  std::string source;
  std::string image;
  /// Why the image may not do what the lowered kernels say. Empty if it does.
  std::string why_foreign;
};

CudaBuild build_cuda(const std::string& emitted, const Target& target, const CudaCallbacks& callbacks) {
  CudaBuild build{.source = callbacks.postprocess ? callbacks.postprocess(emitted, target) : emitted};
  if (callbacks.compile) {
    CudaCallbacks::Image image = callbacks.compile(build.source, target);
    build.image = std::move(image.bytes);
    if (!image.is_from_nvrtc) build.why_foreign = "`tvm_callback_cuda_compile` returned an image of its own";
  } else if (!first_gpu().is_simulated() || has_nvrtc()) {
    build.image = compile_cubin(build.source, target);
  }
  if (build.source != emitted) build.why_foreign = "`tvm_callback_cuda_postproc` changed its source";
  return build;
}

runtime::Program generate(Lowered lowered, const Target& target, const CudaCallbacks& callbacks) {
  runtime::Program program{.plan = std::move(lowered.plan)};
  if (lowered.kernels.empty()) return program;
  if (target.kind == TargetKind::llvm) {
    CpuCode code = compile_for_cpu(lowered.kernels, target);
    program.kernels = std::move(code.kernels);
    program.source = std::move(code.source);
  } else {
    const CudaSource source = emit_cuda(lowered.kernels, target);
    CudaBuild build = build_cuda(source.text, target, callbacks);
    program.kernels = runtime::make_cuda_kernels(std::move(build.image), source.kernel_names);
    program.simulated_kernels = simulate::make_kernels(lowered.kernels, build.why_foreign);
    program.source = std::move(build.source);
  }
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
    return generate(lower(specialized, specialized_interface, target, lowering), target, options.cuda_callbacks);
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
  for (const Assumptions& assumptions : assumptions_for(recipe->function)) {
    variants.push_back(
        {guard_of(assumptions, recipe->function, recipe->interface), [=] { return recipe->build(assumptions); }});
  }
  const auto device = target.is_gpu() ? runtime::Device::Kind::cuda : runtime::Device::Kind::cpu;
  auto compiled = std::make_shared<const runtime::Function>(recipe->interface.signature, device, std::move(variants));
  compiled->program(0);
  recipe->options.observer = nullptr;
  return compiled;
}

}  // namespace

Target resolve(Target target) {
  return target.kind == TargetKind::llvm ? resolve_cpu(std::move(target)) : resolve_cuda(std::move(target));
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
