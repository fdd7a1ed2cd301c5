// Loading and launching CUDA kernels.

#include <bit>

#include "runtime/cuda_driver.h"
#include "runtime/kernel.h"
#include "runtime/launch_limits.h"
#include "runtime/per_device.h"
#include "runtime/small_buffer.h"
#include "support/error.h"

namespace treadle::runtime {
namespace cuda {
namespace {

GpuProperties properties_of(int id) {
  std::optional<GpuProperties> properties = device_properties(id);
  if (!properties) broken("a device that has a context has properties");
  return *std::move(properties);
}

/// The type matters only for its size, and for the NaN that fills what is out of range.
TensorMapType tensor_map_type(DataType type) {
  using enum TensorMapType;
  if (type.bits == 8) return uint8;
  if (type.is_float())
    return type.bits == 64 ? float64 : type.bits == 32 ? float32 : type == kFloat16 ? float16 : bfloat16;
  return type.bits == 64 ? uint64 : type.bits == 32 ? uint32 : uint16;
}

void encode(const TensorMap& map, EncodedTensorMap& encoded) {
  const int swizzle = std::bit_width<unsigned>(map.swizzle_bytes / 32);
  check(driver().encode_tensor_map(&encoded, tensor_map_type(map.type), map.rank, std::bit_cast<void*>(map.address),
                                   map.extents.data(), &map.byte_strides[1], map.box.data(), map.steps.data(), 0,
                                   swizzle, map.l2_promotion, map.fills_nan ? 1 : 0),
        "describe a tensor for TMA");
}

/// The code of several kernels. It is never unloaded, because a captured graph may still launch them.
class Image {
 public:
  explicit Image(std::string bytes) : bytes_(std::move(bytes)) {}

  Module module(int id) {
    return modules_.get(id, [&] {
      if (bytes_.empty()) {
        throw DeviceError("this function was compiled without NVRTC, so only the simulator can run it")
            .help("run `pip install 'treadle[cuda]'`, and compile it again");
      }
      Module module = nullptr;
      const Result result = driver().load_module(&module, bytes_.c_str());
      if (result == Result::no_binary_for_gpu) {
        const GpuProperties gpu = properties_of(id);
        throw DeviceError("this function was compiled for another kind of GPU than cuda:{} ({})", id, gpu.name)
            .help("compile it for the target \"cuda -arch=sm_{}{}\"", gpu.compute_capability,
                  gpu.compute_capability == 90 ? "a" : "");
      }
      if (result != Result::success && result != Result::out_of_memory) {
        throw DeviceError("the driver could not load the compiled kernels: {}", to_string(result))
            .help(
                "NVRTC 13 needs driver 580 or later; for an older one, run `pip uninstall nvidia-cuda-nvrtc` and "
                "`pip install 'treadle[cuda12]'`");
      }
      check(result, "load the compiled kernels");
      return module;
    });
  }

 private:
  std::string bytes_;
  PerDevice<Module> modules_;
};

/// A kernel on one device, with its limits there.
struct LoadedKernel {
  Function function = nullptr;
  GpuProperties gpu;
  int max_threads = 0;  ///< lower than the device's if the kernel has many registers or a launch bound
  int static_shared_bytes = 0;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(std::shared_ptr<Image> image, std::string name) : image_(std::move(image)), name_(std::move(name)) {}

  void launch(const LaunchConfig& config, std::span<const uint64_t> arguments) const override {
    const DeviceScope scope(config.device_id);
    const LoadedKernel& kernel = loaded_.get(config.device_id, [&] { return load(config.device_id); });
    check_launch_limits(name_, config, kernel.gpu, kernel.max_threads, kernel.static_shared_bytes);

    SmallBuffer<void*, 64> addresses(arguments.size() + config.tensor_maps.size());
    for (size_t i = 0; i < arguments.size(); ++i) addresses[i] = const_cast<uint64_t*>(&arguments[i]);
    SmallBuffer<EncodedTensorMap, 4> maps(config.tensor_maps.size());
    for (size_t i = 0; i < maps.size(); ++i) {
      encode(config.tensor_maps[i], maps[i]);
      addresses[arguments.size() + i] = &maps[i];
    }
    const auto launch_by = [&](auto function, auto... rest) {
      return function(kernel.function, config.grid[0], config.grid[1], config.grid[2], config.block[0], config.block[1],
                      config.block[2], config.dynamic_shared_bytes, config.stream, addresses.data(), rest...);
    };
    const Result result =
        config.is_cooperative ? launch_by(driver().launch_cooperative) : launch_by(driver().launch, nullptr);
    if (result == Result::too_many_cooperating) {
      throw DeviceError("kernel `{}` calls `grid_sync`, but its {} blocks do not fit on the GPU at once", name_,
                        join(config.grid, " x "))
          .help("launch fewer blocks, and let each loop over its share of the work");
    }
    if (result != Result::success) check(result, fmt::format("launch kernel `{}`", name_));
  }

 private:
  LoadedKernel load(int id) const {
    const OutsideCaptureScope outside_capture;
    const Driver& api = driver();
    const std::string action = fmt::format("load kernel `{}`", name_);
    LoadedKernel kernel{.gpu = properties_of(id)};
    check(api.module_function(&kernel.function, image_->module(id), name_.c_str()), action);
    check(api.function_attribute(&kernel.max_threads, FunctionAttribute::max_threads_per_block, kernel.function),
          action);
    check(api.function_attribute(&kernel.static_shared_bytes, FunctionAttribute::static_shared_bytes, kernel.function),
          action);
    // More than 48 KiB must be asked for. This only raises a limit: occupancy follows what each launch takes.
    const auto room = static_cast<int>(kernel.gpu.max_shared_bytes - kernel.static_shared_bytes);
    check(api.set_function_attribute(kernel.function, FunctionAttribute::max_dynamic_shared_bytes, room), action);
    return kernel;
  }

  std::shared_ptr<Image> image_;
  std::string name_;
  mutable PerDevice<LoadedKernel> loaded_;
};

}  // namespace
}  // namespace cuda

Kernels make_cuda_kernels(std::string image, const std::vector<std::string>& names) {
  const auto shared = std::make_shared<cuda::Image>(std::move(image));
  Kernels kernels;
  for (const std::string& name : names) kernels.push_back(std::make_shared<cuda::CudaKernel>(shared, name));
  return kernels;
}

}  // namespace treadle::runtime
