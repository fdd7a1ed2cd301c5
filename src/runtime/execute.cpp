#include "runtime/execute.h"

#include <algorithm>

#include "runtime/backend.h"
#include "runtime/formula.h"
#include "runtime/small_buffer.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

struct Executor {
  const Kernels& kernels;
  std::span<uint64_t> frame;
  Device device;
  Stream stream;

  void run(const Steps& steps) const {
    for (const Step& step : steps) std::visit(*this, static_cast<const Step::variant&>(step));
  }

  /// Returns false if there is nothing to launch.
  bool evaluate_extents(const std::vector<Formula>& formulas, std::array<int64_t, 3>& extents) const {
    for (size_t axis = 0; axis < formulas.size(); ++axis) {
      extents[axis] = evaluate(formulas[axis], frame);
      if (extents[axis] <= 0) return false;
    }
    return true;
  }

  void operator()(const LaunchStep& step) const {
    LaunchConfig config{.device_id = device.id, .stream = stream};
    if (!evaluate_extents(step.grid, config.grid) || !evaluate_extents(step.block, config.block)) return;
    if (step.dynamic_shared_bytes) {
      config.dynamic_shared_bytes = std::max<int64_t>(evaluate(*step.dynamic_shared_bytes, frame), 0);
    }
    SmallBuffer<uint64_t, 64> arguments(step.arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = frame[step.arguments[i]];
    kernels[step.kernel]->launch(config, arguments.span());
  }

  void operator()(const AssignStep& step) const { frame[step.slot] = evaluate(step.value, frame); }

  void operator()(const WorkspaceStep& step) const {
    const Backend& backend = backend_of(device);
    const int64_t bytes = std::max<int64_t>(evaluate(step.bytes, frame), 1);
    const auto give_back = [&](void* memory) { backend.return_workspace(device.id, memory, stream); };
    const std::unique_ptr<void, decltype(give_back)> memory(
        bytes <= kMaxAllocationBytes ? backend.take_workspace(device.id, bytes, stream) : nullptr, give_back);
    if (!memory) {
      throw DeviceError("{} is out of memory: the temporary `{}` needs {}{} bytes", device, step.name,
                        bytes == INT64_MAX ? "more than " : "", bytes)
          .help("use smaller tensors, or a schedule that inlines `{}` or computes it inside a loop", step.name);
    }
    frame[step.slot] = reinterpret_cast<uint64_t>(memory.get());
    run(step.body);
  }

  void operator()(const LoopStep& step) const {
    const int64_t extent = evaluate(step.extent, frame);
    for (int64_t i = 0; i < extent; ++i) {
      frame[step.counter] = i;
      run(step.body);
    }
  }

  void operator()(const BranchStep& step) const {
    run(evaluate(step.condition, frame) != 0 ? step.then : step.otherwise);
  }

  void operator()(const AssertStep& step) const {
    if (evaluate(step.condition, frame) == 0) throw ArgumentError("{}", step.message);
  }
};

}  // namespace

void execute(const Plan& plan, const Kernels& kernels, std::span<uint64_t> frame, Device device, Stream stream) {
  Executor{kernels, frame, device, stream}.run(plan.steps);
}

}  // namespace treadle::runtime
