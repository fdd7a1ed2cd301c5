// From lowered kernels to a Metal program. It has no runtime: an application launches the source, or the simulator
// runs the kernels that the source was made from.

#include "codegen/metal/emit.h"
#include "driver/gpus.h"
#include "simulate/kernel.h"

namespace treadle {
namespace {

/// As on all of Apple's own GPUs. The simulator has no other width.
constexpr int kSimdWidth = 32;

}  // namespace

Target resolve_metal(Target target) {
  target.has_shuffles = target.warp_size == kSimdWidth;
  target.has_float64 = target.has_int64_atomics = target.has_float32_atomics = target.has_float64_atomics = false;
  return target;
}

runtime::Program generate_metal(const std::vector<Function>& kernels, const Target& target,
                                const CompileOptions& /*options*/) {
  MetalSource source = emit_metal(kernels, target);
  const runtime::GpuProperties limits{target, fmt::format("the target `{}`", target)};
  return {.simulated_kernels = simulate::make_kernels(kernels, "", limits),
          .source = std::move(source.text),
          .interface = std::make_shared<runtime::SourceInterface>(std::move(source.kernels), limits),
          .why_unstorable = "treadle has no runtime for Metal; ship `source`, and what `describe_launches` gives"};
}

}  // namespace treadle
