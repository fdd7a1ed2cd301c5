#include "runtime/opencl_driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime::opencl {
namespace {

// From the extensions cl_nv_device_attribute_query and cl_amd_device_attribute_query.
constexpr cl_device_info kNvidiaWarpSize = 0x4003;
constexpr cl_device_info kAmdWavefrontWidth = 0x4043;

/// Whether the drivers were loaded by a process that this one was forked from. It has none of their threads.
bool is_forked = false;

/// Returns the name of a function that the library lacks, or null.
const char* find_functions(void* library, Api& api) {
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) missing = name;
  };
  find(api.platforms, "clGetPlatformIDs");
  find(api.platform_info, "clGetPlatformInfo");
  find(api.devices, "clGetDeviceIDs");
  find(api.device_info, "clGetDeviceInfo");
  find(api.create_context, "clCreateContext");
  find(api.create_queue, "clCreateCommandQueue");
  find(api.finish, "clFinish");
  find(api.create_buffer, "clCreateBuffer");
  find(api.release_buffer, "clReleaseMemObject");
  find(api.read, "clEnqueueReadBuffer");
  find(api.write, "clEnqueueWriteBuffer");
  find(api.copy, "clEnqueueCopyBuffer");
  find(api.create_program, "clCreateProgramWithSource");
  find(api.build_program, "clBuildProgram");
  find(api.build_info, "clGetProgramBuildInfo");
  find(api.release_program, "clReleaseProgram");
  find(api.create_kernel, "clCreateKernel");
  find(api.kernel_info, "clGetKernelWorkGroupInfo");
  find(api.set_argument, "clSetKernelArg");
  find(api.launch, "clEnqueueNDRangeKernel");
  find(api.release_kernel, "clReleaseKernel");
  find(api.mark, "clEnqueueMarkerWithWaitList");
  find(api.event_time, "clGetEventProfilingInfo");
  find(api.release_event, "clReleaseEvent");
  return missing;
}

/// What one of the `clGet...IDs` functions lists. A platform that fails has no devices.
template <class Item>
std::vector<Item> listed(auto query, auto... subject) {
  cl_uint count = 0;
  if (query(subject..., 0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Item> items(count);
  if (count > 0 && query(subject..., count, items.data(), nullptr) != CL_SUCCESS) items.clear();
  return items;
}

/// Zero if the device does not know.
template <class Value>
Value read(const Api& api, cl_device_id device, cl_device_info name) {
  Value value{};
  return api.device_info(device, name, sizeof(value), static_cast<void*>(&value), nullptr) == CL_SUCCESS ? value
                                                                                                         : Value{};
}

struct Installation {
  Api api = {};
  std::string failure;  ///< why there is no device, or empty
  std::vector<cl_device_id> devices;
  PerDevice<OpenDevice> opened;

  Installation() {
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    void* const library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
      failure = "the OpenCL loader (libOpenCL.so.1) was not found";
    } else if (const char* const missing = find_functions(library, api)) {
      failure = fmt::format("the OpenCL loader is too old to have {}", missing);
    } else {
      find_devices();
      if (devices.empty()) failure = "the OpenCL loader found no driver that has a device";
    }
  }

  void find_devices() {
    for (cl_platform_id platform : listed<cl_platform_id>(api.platforms)) {
      for (cl_device_id device : listed<cl_device_id>(api.devices, platform, cl_device_type{CL_DEVICE_TYPE_ALL})) {
        const auto holds = [&](cl_device_info name) { return read<cl_bool>(api, device, name) == CL_TRUE; };
        if (holds(CL_DEVICE_AVAILABLE) && holds(CL_DEVICE_COMPILER_AVAILABLE) && holds(CL_DEVICE_ENDIAN_LITTLE)) {
          devices.push_back(device);
        }
      }
    }
    std::ranges::stable_sort(devices, {}, [&](cl_device_id device) {
      const auto type = read<cl_device_type>(api, device, CL_DEVICE_TYPE);
      return (type & CL_DEVICE_TYPE_GPU) != 0 ? 0 : (type & CL_DEVICE_TYPE_CPU) == 0 ? 1 : 2;
    });
    devices.resize(std::min<size_t>(devices.size(), kMaxDevices));
  }
};

Installation& installation() {
  static auto* const found = new Installation;  // never destroyed, as tensors may outlive static objects
  return *found;
}

GpuProperties properties_of(cl_device_id device) {
  const auto number = [&]<class Value>(Value /*type*/, cl_device_info name) {
    return static_cast<int64_t>(read<Value>(api(), device, name));
  };
  const auto text = [&](cl_device_info name) { return text_info(api().device_info, device, name); };
  const std::string extensions = " " + text(CL_DEVICE_EXTENSIONS) + " ";
  const auto has = [&](const char* name) { return extensions.find(fmt::format(" {} ", name)) != std::string::npos; };
  auto* const platform = static_cast<cl_platform_id>(read<void*>(api(), device, CL_DEVICE_PLATFORM));

  GpuProperties gpu{.name = text(CL_DEVICE_NAME),
                    .driver = fmt::format("{} {}", text_info(api().platform_info, platform, CL_PLATFORM_NAME),
                                          text(CL_DRIVER_VERSION)),
                    .last_cache_bytes = number(cl_ulong(), CL_DEVICE_GLOBAL_MEM_CACHE_SIZE)};
  gpu.processors = static_cast<int>(number(cl_uint(), CL_DEVICE_MAX_COMPUTE_UNITS));
  gpu.warp_size = static_cast<int>(has("cl_nv_device_attribute_query")    ? number(cl_uint(), kNvidiaWarpSize)
                                   : has("cl_amd_device_attribute_query") ? number(cl_uint(), kAmdWavefrontWidth)
                                                                          : 1);
  gpu.warp_size = std::max(gpu.warp_size, 1);
  gpu.max_threads_per_block = static_cast<int>(number(size_t(), CL_DEVICE_MAX_WORK_GROUP_SIZE));
  std::ranges::copy_n(read<std::array<size_t, 8>>(api(), device, CL_DEVICE_MAX_WORK_ITEM_SIZES).data(), 3,
                      gpu.max_block.begin());
  gpu.max_shared_bytes = number(cl_ulong(), CL_DEVICE_LOCAL_MEM_SIZE);
  gpu.max_buffer_bytes = number(cl_ulong(), CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  gpu.max_buffers = static_cast<int>(number(size_t(), CL_DEVICE_MAX_PARAMETER_SIZE) / (2 * sizeof(cl_ulong)));
  gpu.has_shuffles = gpu.has_float32_atomics = gpu.has_float64_atomics = false;
  gpu.has_float16 = has("cl_khr_fp16");
  gpu.has_float64 = has("cl_khr_fp64");
  gpu.has_int64 = text(CL_DEVICE_PROFILE) == "FULL_PROFILE" || has("cles_khr_int64");
  gpu.has_int64_atomics = has("cl_khr_int64_base_atomics");
  return gpu;
}

/// A driver's threads may crash if its libraries are torn down while they work. An idle one is left alone, since some
/// cannot be called once the thread's own storage is gone.
void finish_at_exit(const OpenDevice& device) {
  static auto* const queues = new std::vector<std::pair<cl_command_queue, const std::atomic<bool>*>>;
  queues->emplace_back(device.queue, device.is_busy.get());
  std::atexit([] {
    for (const auto& [queue, is_busy] : *queues) {
      if (*is_busy && !is_forked) api().finish(queue);
    }
  });
}

OpenDevice open(cl_device_id device) {
  OpenDevice opened{.device = device, .gpu = properties_of(device), .build_options = "-w"};
  cl_int result = CL_SUCCESS;
  // With no platform named, a loader is free to choose another than the device's.
  const cl_context_properties platform[] = {CL_CONTEXT_PLATFORM,
                                            read<cl_context_properties>(api(), device, CL_DEVICE_PLATFORM), 0};
  opened.context = api().create_context(platform, 1, &device, nullptr, nullptr, &result);
  check(result, "open the device");
  opened.queue = api().create_queue(opened.context, device, CL_QUEUE_PROFILING_ENABLE, &result);
  check(result, "create the device's queue");
  finish_at_exit(opened);
  if ((read<cl_device_fp_config>(api(), device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) !=
      0) {
    opened.build_options += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  return opened;
}

std::string_view describe(cl_int result) {
  switch (result) {
    case CL_DEVICE_NOT_AVAILABLE: return "the device is not available";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return "the device is out of memory";
    case CL_OUT_OF_RESOURCES: return "a kernel needs too many registers or too much memory, or has faulted";
    case CL_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case CL_INVALID_COMMAND_QUEUE: return "an earlier kernel has faulted";
    case CL_INVALID_MEM_OBJECT: return "a tensor belongs to another device";
    case CL_INVALID_WORK_GROUP_SIZE: return "the kernel cannot have so many threads in a block";
    case CL_INVALID_GLOBAL_WORK_SIZE: return "the kernel cannot have so many blocks";
    default: return "the driver refused";
  }
}

}  // namespace

const Api& api() { return installation().api; }

int device_count() { return static_cast<int>(installation().devices.size()); }

std::optional<GpuProperties> device_properties(int id) {
  if (id < 0 || id >= device_count()) return std::nullopt;
  return properties_of(installation().devices[id]);
}

const OpenDevice& open_device(int id) {
  Installation& found = installation();
  if (!found.failure.empty()) {
    throw DeviceError("no OpenCL device can be used: {}", found.failure)
        .help("compiling for `opencl` needs no device, but running does; `treadle doctor` says what to install");
  }
  if (is_forked) {
    throw DeviceError("OpenCL cannot be used in a child that was forked after it had started")
        .help("start the child with `spawn` or `forkserver`");
  }
  if (id < 0 || id >= device_count()) {
    throw DeviceError("there is no device opencl:{}; the number of OpenCL devices is {}", id, device_count());
  }
  return found.opened.get(id, [&] { return open(found.devices[id]); });
}

void check(cl_int result, std::string_view action) {
  if (result != CL_SUCCESS) throw DeviceError("OpenCL could not {}: {} (error {})", action, describe(result), result);
}

}  // namespace treadle::runtime::opencl
