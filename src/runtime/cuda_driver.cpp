#include "runtime/cuda_driver.h"

#include <dlfcn.h>

#include <algorithm>

#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime::cuda {
namespace {

/// Returns the name of a function that the library lacks, or null.
const char* find_functions(void* library, Driver& driver) {
  const char* missing = nullptr;
  const auto find = [&]<class Pointer>(Pointer& function, const char* name) {
    function = reinterpret_cast<Pointer>(dlsym(library, name));
    if (!function) missing = name;
  };
  find(driver.init, "cuInit");
  find(driver.error_name, "cuGetErrorName");
  find(driver.error_string, "cuGetErrorString");
  find(driver.device_count, "cuDeviceGetCount");
  find(driver.device_get, "cuDeviceGet");
  find(driver.device_name, "cuDeviceGetName");
  find(driver.device_attribute, "cuDeviceGetAttribute");
  find(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  find(driver.current_context, "cuCtxGetCurrent");
  find(driver.push_context, "cuCtxPushCurrent_v2");
  find(driver.pop_context, "cuCtxPopCurrent_v2");
  find(driver.synchronize_context, "cuCtxSynchronize");
  find(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(driver.load_module, "cuModuleLoadData");
  find(driver.module_function, "cuModuleGetFunction");
  find(driver.function_attribute, "cuFuncGetAttribute");
  find(driver.set_function_attribute, "cuFuncSetAttribute");
  find(driver.launch, "cuLaunchKernel");
  find(driver.launch_cooperative, "cuLaunchCooperativeKernel");
  find(driver.encode_tensor_map, "cuTensorMapEncodeTiled");
  find(driver.allocate, "cuMemAlloc_v2");
  find(driver.free, "cuMemFree_v2");
  find(driver.create_pool, "cuMemPoolCreate");
  find(driver.set_pool_attribute, "cuMemPoolSetAttribute");
  find(driver.allocate_async, "cuMemAllocFromPoolAsync");
  find(driver.free_async, "cuMemFreeAsync");
  find(driver.copy, "cuMemcpy");
  find(driver.create_event, "cuEventCreate");
  find(driver.destroy_event, "cuEventDestroy_v2");
  find(driver.record_event, "cuEventRecord");
  find(driver.synchronize_event, "cuEventSynchronize");
  find(driver.elapsed_milliseconds, "cuEventElapsedTime");
  find(driver.stream_wait_event, "cuStreamWaitEvent");
  find(driver.create_stream, "cuStreamCreate");
  find(driver.destroy_stream, "cuStreamDestroy_v2");
  find(driver.begin_capture, "cuStreamBeginCapture_v2");
  find(driver.end_capture, "cuStreamEndCapture");
  find(driver.destroy_graph, "cuGraphDestroy");
  find(driver.instantiate_graph, "cuGraphInstantiateWithFlags");
  find(driver.launch_graph, "cuGraphLaunch");
  find(driver.destroy_ready_graph, "cuGraphExecDestroy");
  return missing;
}

std::string describe(const Driver& driver, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  driver.error_name(result, &name);
  driver.error_string(result, &text);
  return name && text ? fmt::format("{} ({})", text, name) : fmt::format("CUDA error {}", static_cast<int>(result));
}

struct Installation {
  Driver driver = {};
  std::string failure;  ///< why the driver cannot be used, or empty
  int devices = 0;
  PerDevice<Context> primary_contexts;

  Installation() {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
      failure = "NVIDIA's driver (libcuda.so.1) was not found";
    } else if (const char* const missing = find_functions(library, driver)) {
      failure = fmt::format("NVIDIA's driver is too old to have {}", missing);
    } else if (const Result result = driver.init(0); result != Result::success) {
      failure = fmt::format("NVIDIA's driver did not start: {}", describe(driver, result));
    } else {
      driver.device_count(&devices);
      devices = std::min(devices, kMaxDevices);
    }
  }
};

Installation& installation() {
  static auto* const found = new Installation;  // never destroyed, as tensors may outlive static objects
  return *found;
}

int handle_of(int id) {
  const Driver& api = driver();
  if (id < 0 || id >= device_count()) {
    throw DeviceError("there is no device cuda:{}; the number of CUDA devices is {}", id, device_count());
  }
  int handle = 0;
  check(api.device_get(&handle, id), "open the device");
  return handle;
}

Context primary_context(int id) {
  const auto retain = [id] {
    const int handle = handle_of(id);
    Context context = nullptr;
    check(driver().retain_primary_context(&context, handle), "create the device's context");
    return context;
  };
  return id >= 0 && id < device_count() ? installation().primary_contexts.get(id, retain) : retain();
}

}  // namespace

const Driver& driver() {
  const Installation& found = installation();
  if (!found.failure.empty()) {
    throw DeviceError("no CUDA device can be used: {}", found.failure)
        .help("compiling for `cuda` needs no GPU, but running does; the target `llvm` runs on this machine's CPU");
  }
  return found.driver;
}

int device_count() { return installation().devices; }

std::string to_string(Result result) { return describe(driver(), result); }

void check(Result result, std::string_view action) {
  if (result != Result::success) throw DeviceError("CUDA could not {}: {}", action, result);
}

DeviceScope::DeviceScope(int id) {
  Context wanted = primary_context(id);
  Context current = nullptr;
  const Driver& api = driver();
  if (api.current_context(&current) == Result::success && current == wanted) return;
  check(api.push_context(wanted), "switch to the device");
  pushed_by_ = &api;
}

DeviceScope::~DeviceScope() {
  Context popped = nullptr;
  if (pushed_by_) pushed_by_->pop_context(&popped);
}

std::optional<GpuProperties> device_properties(int id) {
  if (id < 0 || id >= device_count()) return std::nullopt;
  const int handle = handle_of(id);
  using Attribute = DeviceAttribute;
  const auto read = [handle](Attribute attribute) {
    int value = 0;
    check(driver().device_attribute(&value, attribute, handle), "describe the device");
    return value;
  };
  char name[256] = {};
  check(driver().device_name(name, sizeof(name) - 1, handle), "name the device");
  GpuProperties gpu{.name = name,
                    .driver = "CUDA",
                    .compute_capability = 10 * read(Attribute::capability_major) + read(Attribute::capability_minor),
                    .last_cache_bytes = read(Attribute::l2_cache_bytes)};
  gpu.processors = read(Attribute::processors);
  gpu.warp_size = read(Attribute::warp_size);
  gpu.max_threads_per_block = read(Attribute::max_threads_per_block);
  gpu.max_block = {read(Attribute::max_block_x), read(Attribute::max_block_y), read(Attribute::max_block_z)};
  gpu.max_grid = {read(Attribute::max_grid_x), read(Attribute::max_grid_y), read(Attribute::max_grid_z)};
  gpu.max_shared_bytes = read(Attribute::max_shared_bytes);
  return gpu;
}

}  // namespace treadle::runtime::cuda
