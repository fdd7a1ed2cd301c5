// OpenCL's ICD loader, which is opened on first use, and the devices that it finds.

#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "runtime/device.h"

namespace treadle::runtime::opencl {

struct Api {
  decltype(&clGetPlatformIDs) platforms;
  decltype(&clGetPlatformInfo) platform_info;
  decltype(&clGetDeviceIDs) devices;
  decltype(&clGetDeviceInfo) device_info;
  decltype(&clCreateContext) create_context;
  decltype(&clCreateCommandQueue) create_queue;
  decltype(&clFinish) finish;
  decltype(&clCreateBuffer) create_buffer;
  decltype(&clReleaseMemObject) release_buffer;
  decltype(&clEnqueueReadBuffer) read;
  decltype(&clEnqueueWriteBuffer) write;
  decltype(&clEnqueueCopyBuffer) copy;
  decltype(&clCreateProgramWithSource) create_program;
  decltype(&clBuildProgram) build_program;
  decltype(&clGetProgramBuildInfo) build_info;
  decltype(&clReleaseProgram) release_program;
  decltype(&clCreateKernel) create_kernel;
  decltype(&clGetKernelWorkGroupInfo) kernel_info;
  decltype(&clSetKernelArg) set_argument;
  decltype(&clEnqueueNDRangeKernel) launch;
  decltype(&clReleaseKernel) release_kernel;
  decltype(&clEnqueueMarkerWithWaitList) mark;
  decltype(&clGetEventProfilingInfo) event_time;
  decltype(&clReleaseEvent) release_event;
};

/// Its functions may be called once a device has been opened.
const Api& api();

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { (api().*release)(handle); }
};

/// An object, with the function of `Api` that releases it.
template <class Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<release>>;

/// A device that is in use. It stays open until the process ends.
struct OpenDevice {
  cl_device_id device;
  cl_context context;
  cl_command_queue queue;  ///< runs all the work, in order
  GpuProperties gpu;
  std::string build_options;
  /// Set after work is queued, and cleared before a wait for all of it.
  std::unique_ptr<std::atomic<bool>> is_busy = std::make_unique<std::atomic<bool>>();
};

/// Of all platforms. GPUs are numbered first, then other accelerators, and CPUs last.
int device_count();
std::optional<GpuProperties> device_properties(int id);
/// Throws DeviceError, with the reason, if there is no such device.
const OpenDevice& open_device(int id);

/// Throws DeviceError: "OpenCL could not {action}: {why}".
void check(cl_int result, std::string_view action);

/// The text that one of the `clGet...Info` functions gives, whose first arguments are `subject`.
std::string text_info(auto query, auto... subject) {
  size_t size = 0;
  if (query(subject..., 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string text(size, '\0');
  query(subject..., size, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

}  // namespace treadle::runtime::opencl
