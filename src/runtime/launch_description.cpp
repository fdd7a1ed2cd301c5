#include "runtime/launch_description.h"

#include <map>

#include "runtime/backend.h"
#include "runtime/launch_limits.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr int64_t kMostSteps = 1'000'000;
/// A 16-bit atomic swaps its whole word.
constexpr int64_t kWordBytes = 4;
constexpr int64_t kSharedBytesMultiple = 16;

/// Follows a plan as `execute` does, but only takes notes.
class Describer {
 public:
  Describer(const Program& program, std::span<const Argument> arguments, std::span<const uint64_t> frame)
      : program_(program), frame_(frame.begin(), frame.end()) {
    frame_.resize(std::max<size_t>(frame_.size(), program.plan.slots));
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const auto* const tensor = std::get_if<TensorView>(&arguments[i]);
      if (!tensor) continue;
      const auto offset = static_cast<int64_t>(frame_[i] - reinterpret_cast<uint64_t>(tensor->first()));
      memory_[i] = {.number = i, .offset = tensor->is_empty() ? 0 : offset};
    }
  }

  LaunchDescription describe() && {
    follow(program_.plan.steps);
    result_.source = program_.source;
    return std::move(result_);
  }

 private:
  void follow(const Steps& steps) {
    if (++steps_ > kMostSteps) {
      throw ArgumentError("this call takes over {} steps on the host, which is too many to describe", kMostSteps)
          .help("move the loop into the kernel, or into the application");
    }
    for (const Step& step : steps) {
      std::visit([&](const auto& one) { take(one); }, static_cast<const Step::variant&>(step));
    }
  }

  int64_t value(const Formula& formula) const { return evaluate(formula, frame_); }

  void take(const LaunchStep& step) {
    const KernelInterface& kernel = program_.interface->kernels[step.kernel];
    LaunchDescription::Launch launch{.kernel = &kernel};
    LaunchConfig& config = launch.config;
    for (size_t axis = 0; axis < config.grid.size(); ++axis) {
      config.grid[axis] = value(step.grid[axis]);
      config.block[axis] = value(step.block[axis]);
      if (config.grid[axis] <= 0 || config.block[axis] <= 0) return;
    }
    if (step.dynamic_shared_bytes) {
      const int64_t bytes = std::max<int64_t>(value(*step.dynamic_shared_bytes), 1);
      config.dynamic_shared_bytes = saturating_add(bytes, -bytes & (kSharedBytesMultiple - 1));
    }
    const GpuProperties& target = program_.interface->target;
    check_launch_limits(kernel.name, config, target, target.max_threads_per_block, kernel.static_shared_bytes);
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      if (kernel.parameters[i].is_buffer) {
        launch.arguments.emplace_back(memory_.at(step.arguments[i]));
      } else {
        launch.arguments.emplace_back(frame_[step.arguments[i]]);
      }
    }
    result_.launches.push_back(std::move(launch));
  }

  void take(const WorkspaceStep& step) {
    const LaunchDescription::Memory next{.is_workspace = true, .number = static_cast<int>(result_.workspaces.size())};
    const auto [entry, is_new] = memory_.try_emplace(step.slot, next);
    if (is_new) result_.workspaces.push_back({.name = step.name, .bytes = 1});
    int64_t& bytes = result_.workspaces[entry->second.number].bytes;
    bytes = std::max(bytes, value(step.bytes));
    if (bytes > kMaxAllocationBytes) {
      throw DeviceError("the temporary `{}` needs {}{} bytes, which no device has", step.name,
                        bytes == INT64_MAX ? "more than " : "", bytes)
          .help("use smaller tensors, or a schedule that inlines `{}` or computes it inside a loop", step.name);
    }
    bytes += -bytes & (kWordBytes - 1);
    follow(step.body);
  }

  void take(const AssignStep& step) { frame_[step.slot] = value(step.value); }
  void take(const BranchStep& step) { follow(value(step.condition) != 0 ? step.then : step.otherwise); }

  void take(const LoopStep& step) {
    for (int64_t i = 0, extent = value(step.extent); i < extent; ++i) {
      frame_[step.counter] = i;
      follow(step.body);
    }
  }

  void take(const AssertStep& step) const {
    if (value(step.condition) == 0) throw ArgumentError("{}", step.message);
  }

  static void take(const CallStep& step) {
    throw ArgumentError("a launch description has no calls of registered functions, such as `{}`", step.name)
        .help("compile what comes before and after the call as two functions");
  }

  const Program& program_;
  std::vector<uint64_t> frame_;
  std::map<Slot, LaunchDescription::Memory> memory_;
  int64_t steps_ = 0;
  LaunchDescription result_;
};

}  // namespace

LaunchDescription describe_launches(const Function& function, std::span<const Argument> arguments) {
  if (function.device_kind() != Device::Kind::metal) {
    throw ArgumentError("`{}` runs on a {} device, but only Metal has launch descriptions", function.signature().name,
                        function.device_kind())
        .help("call it, or compile it for \"metal\"");
  }
  std::vector<Argument> moved(arguments.begin(), arguments.end());
  for (Argument& argument : moved) {
    if (auto* const tensor = std::get_if<TensorView>(&argument)) tensor->device = in_use({function.device_kind()});
  }
  Call call(function, moved);
  return Describer(call.program(), moved, call.frame()).describe();
}

}  // namespace treadle::runtime
