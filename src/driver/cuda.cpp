// From lowered kernels to a CUDA program.

#include "codegen/cuda/emit.h"
#include "codegen/cuda/nvrtc.h"
#include "driver/cache/build_identity.h"
#include "driver/gpus.h"
#include "simulate/device.h"
#include "simulate/kernel.h"

namespace treadle {
namespace {

/// That a block may ask for. What is not listed has at least 48 KiB.
int64_t most_shared_bytes(int capability) {
  static const std::map<int, int64_t> kKibibytes{{70, 96},  {75, 64}, {80, 163}, {86, 99},
                                                 {87, 163}, {89, 99}, {90, 227}};
  const auto known = kKibibytes.find(capability);
  return (known == kKibibytes.end() ? 48 : known->second) << 10;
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
  } else if (!runtime::in_use({runtime::Device::Kind::cuda}).is_simulated() || has_nvrtc()) {
    build.image = compile_cubin(build.source, target);
  }
  if (build.source != emitted) build.why_foreign = "`tvm_callback_cuda_postproc` changed its source";
  return build;
}

}  // namespace

Target resolve_cuda(Target target) {
  const std::optional<runtime::GpuProperties> device = properties_for(target);
  if (target.arch.empty()) {
    const int capability = device ? device->compute_capability : 80;
    target.arch = fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "");
  }
  const bool is_present = device && device->compute_capability == target.compute_capability();
  if (!target.options.contains("max_shared_memory_per_block")) {
    target.max_shared_bytes = is_present ? device->max_shared_bytes : most_shared_bytes(target.compute_capability());
  }
  if (target.compute_capability() == 90) {  // an H100's
    target.processors = 132;
    target.last_cache_bytes = int64_t{50} << 20;
  }
  if (!is_present) return target;
  target.processors = device->processors;
  target.last_cache_bytes = device->last_cache_bytes;
  return target;
}

runtime::Program generate_cuda(const std::vector<Function>& kernels, const Target& target,
                               const CompileOptions& options) {
  const CudaSource source = emit_cuda(kernels, target);
  CudaBuild build = build_cuda(source.text, target, options.cuda_callbacks);
  const bool has_image = !build.image.empty();
  return {.simulated_kernels = simulate::make_kernels(kernels, build.why_foreign, simulate::gpu_properties()),
          .source = std::move(build.source),
          .code = runtime::CudaCode{std::move(build.image), source.kernel_names},
          .why_unstorable = has_image ? "" : "it was compiled without NVRTC; run `pip install 'treadle[cuda]'`"};
}

std::optional<std::string> cuda_circumstances(const Target& /*target*/, const CompileOptions& options) {
  if (options.cuda_callbacks.postprocess || options.cuda_callbacks.compile || !has_nvrtc()) return std::nullopt;
  return build_identity(nvrtc_address());
}

runtime::Program simulate_cuda(const std::vector<Function>& kernels) {
  return {.simulated_kernels = simulate::make_kernels(kernels, "", simulate::gpu_properties())};
}

}  // namespace treadle
