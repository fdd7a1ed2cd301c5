// Building and launching OpenCL kernels.

#include "runtime/opencl_kernel.h"

#include <bit>
#include <mutex>

#include "runtime/addresses.h"
#include "runtime/launch_limits.h"
#include "runtime/opencl_driver.h"
#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime {
namespace opencl {
namespace {

using OwnedProgram = Owned<cl_program, &Api::release_program>;
using OwnedKernel = Owned<cl_kernel, &Api::release_kernel>;

/// The code of several kernels.
class Program {
 public:
  explicit Program(std::string text) : text_(std::move(text)) {}

  cl_program built_for(int id) {
    return programs_.get(id, [&] { return build(open_device(id)); }).get();
  }

 private:
  OwnedProgram build(const OpenDevice& device) const {
    const char* text = text_.c_str();
    cl_int result = CL_SUCCESS;
    OwnedProgram program(api().create_program(device.context, 1, &text, nullptr, &result));
    check(result, "read the kernels' source");
    result = api().build_program(program.get(), 1, &device.device, device.build_options.c_str(), nullptr, nullptr);
    if (result == CL_BUILD_PROGRAM_FAILURE) {
      throw DeviceError("the OpenCL compiler for {} refused the kernels:\n{}", device.gpu.name,
                        text_info(api().build_info, program.get(), device.device, CL_PROGRAM_BUILD_LOG))
          .help(
              "check that the target describes this device, and that each `call_extern` names a function of OpenCL C");
    }
    check(result, "compile the kernels");
    return program;
  }

  std::string text_;
  PerDevice<OwnedProgram> programs_;
};

/// A kernel on one device.
struct LoadedKernel {
  OwnedKernel kernel;
  int64_t static_shared_bytes = 0;
};

class OpenClKernel final : public Kernel {
 public:
  OpenClKernel(std::shared_ptr<Program> program, OpenClSource::Entry entry)
      : program_(std::move(program)),
        entry_(std::move(entry)),
        action_(fmt::format("launch kernel `{}`", entry_.name)) {}

  void launch(const LaunchConfig& config, std::span<const uint64_t> arguments) const override {
    const OpenDevice& device = open_device(config.device_id);
    const LoadedKernel& loaded = loaded_.get(config.device_id, [&] { return load(config.device_id); });
    // Some drivers give a kernel a lower limit of threads than it runs with, so that is left for the launch to find.
    check_launch_limits(entry_.name, config, device.gpu, device.gpu.max_threads_per_block, loaded.static_shared_bytes);
    std::array<size_t, 3> block{};
    std::array<size_t, 3> threads{};
    for (size_t axis = 0; axis < 3; ++axis) {
      block[axis] = config.block[axis];
      threads[axis] = config.grid[axis] * config.block[axis];
    }
    const std::scoped_lock lock(launching_);
    set_arguments(loaded.kernel.get(), arguments, config.dynamic_shared_bytes);
    check(
        api().launch(device.queue, loaded.kernel.get(), 3, nullptr, threads.data(), block.data(), 0, nullptr, nullptr),
        action_);
    *device.is_busy = true;
  }

 private:
  LoadedKernel load(int id) const {
    cl_int result = CL_SUCCESS;
    OwnedKernel kernel(api().create_kernel(program_->built_for(id), entry_.name.c_str(), &result));
    check(result, action_);
    cl_ulong shared_bytes = 0;
    check(api().kernel_info(kernel.get(), open_device(id).device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof(shared_bytes),
                            &shared_bytes, nullptr),
          action_);
    return {std::move(kernel), static_cast<int64_t>(shared_bytes)};
  }

  void set_arguments(cl_kernel kernel, std::span<const uint64_t> values, int64_t dynamic_shared_bytes) const {
    cl_uint position = 0;
    const auto set = [&](size_t bytes, const void* value) {
      check(api().set_argument(kernel, position++, bytes, value), action_);
    };
    for (size_t i = 0; i < values.size(); ++i) {
      const auto [bytes, is_buffer] = entry_.arguments[i];
      if (!is_buffer) {
        set(bytes, &values[i]);
        continue;
      }
      const std::optional<BufferPlace> place = find_buffer(std::bit_cast<void*>(values[i]));
      if (!place) broken("a tensor on an OpenCL device has a buffer");
      const int64_t offset = place->offset / bytes;
      set(sizeof(void*), static_cast<const void*>(&place->buffer));
      set(entry_.offset_bytes, &offset);
    }
    if (entry_.has_dynamic_shared) set(std::max<int64_t>(dynamic_shared_bytes, 1), nullptr);
  }

  std::shared_ptr<Program> program_;
  OpenClSource::Entry entry_;
  std::string action_;
  mutable PerDevice<LoadedKernel> loaded_;
  mutable std::mutex launching_;  // a kernel holds its arguments until it is queued
};

}  // namespace
}  // namespace opencl

Kernels make_opencl_kernels(const OpenClSource& source) {
  const auto program = std::make_shared<opencl::Program>(source.text);
  Kernels kernels;
  for (const OpenClSource::Entry& entry : source.entries) {
    kernels.push_back(std::make_shared<opencl::OpenClKernel>(program, entry));
  }
  return kernels;
}

}  // namespace treadle::runtime
