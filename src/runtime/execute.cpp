#include "runtime/execute.h"

#include <algorithm>
#include <bit>

#include "runtime/backend.h"
#include "runtime/formula.h"
#include "runtime/launch_limits.h"
#include "runtime/small_buffer.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

void require_whole_clusters(const std::array<int64_t, 3>& grid, const std::array<int64_t, 3>& cluster) {
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (cluster[axis] == 1 || grid[axis] % cluster[axis] == 0) continue;
    throw ArgumentError("a grid of {} blocks cannot be cut into clusters of {}", join(grid, " x "),
                        join(cluster, " x "))
        .help("round the number of blocks up, and let the spare ones skip the work");
  }
}

struct Executor {
  const Kernels& kernels;
  std::span<uint64_t> frame;
  Device device;
  Stream stream;
  const Registry* registry;

  /// A piece of workspace that a registered function may be given.
  struct Loan {
    Slot slot;
    std::shared_ptr<const void> memory;
    const Loan* outer;
  };
  const Loan* loans = nullptr;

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
    SmallBuffer<uint64_t, 64> arguments(step.arguments.size() + (step.result ? 1 : 0));
    for (size_t i = 0; i < step.arguments.size(); ++i) arguments[i] = frame[step.arguments[i]];
    if (step.result) {
      frame[*step.result] = 0;
      arguments[step.arguments.size()] = reinterpret_cast<uint64_t>(&frame[*step.result]);
    }
    require_whole_clusters(config.grid, step.cluster);
    SmallBuffer<TensorMap, 4> maps(step.tensor_maps.size());
    for (size_t i = 0; i < maps.size(); ++i) maps[i] = make_tensor_map(step.tensor_maps[i], frame);
    config.tensor_maps = maps.span();
    config.is_cooperative = step.is_cooperative;
    kernels[step.kernel]->launch(config, arguments.span());
  }

  void operator()(const AssignStep& step) const { frame[step.slot] = evaluate(step.value, frame); }

  void operator()(const WorkspaceStep& step) const {
    const Backend& backend = backend_of(device);
    const int64_t bytes = std::max<int64_t>(evaluate(step.bytes, frame), 1);
    auto give_back = [&backend, id = device.id, on = stream](void* memory) {
      backend.return_workspace(id, memory, on);
    };
    std::unique_ptr<void, decltype(give_back)> memory(
        bytes <= kMaxAllocationBytes ? backend.take_workspace(device.id, bytes, stream) : nullptr, give_back);
    if (!memory) {
      throw DeviceError("{} is out of memory: the temporary `{}` needs {}{} bytes{}", device, step.name,
                        bytes == INT64_MAX ? "more than " : "", bytes, buffer_limit_text(device, bytes))
          .help("use smaller tensors, or a schedule that inlines `{}` or computes it inside a loop", step.name);
    }
    frame[step.slot] = reinterpret_cast<uint64_t>(memory.get());
    if (!step.is_lent) return run(step.body);
    const Loan loan{step.slot, std::move(memory), loans};
    Executor{kernels, frame, device, stream, registry, &loan}.run(step.body);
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

  void operator()(const CallStep& step) const {
    if (!registry) throw ArgumentError("no function named `{}` is registered", step.name);
    std::vector<Registry::Value> arguments;
    for (const CallStep::Argument& argument : step.arguments) {
      arguments.push_back(std::visit([&](const auto& one) { return value_of(one); }, argument));
    }
    const DataType type = step.result_type;
    const Registry::Value result = registry->call(step.name, arguments, type);
    if (type.is_void()) return;
    frame[step.result] =
        type.is_float() ? float_to_bits(type, std::get<double>(result)) : wrap_to(type, std::get<int64_t>(result));
  }

  static Registry::Value value_of(const std::string& text) { return text; }

  Registry::Value value_of(const CallStep::Number& number) const {
    const int64_t bits = evaluate(number.bits, frame);
    if (number.type.is_float()) return float_from_bits(number.type, bits);
    if (number.type.is_bool()) return bits != 0;
    return number.type == kUInt64 ? Registry::Value(static_cast<uint64_t>(bits)) : bits;
  }

  Registry::Value value_of(const CallStep::Tensor& tensor) const {
    const int lanes = tensor.type.lanes;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    for (const Formula& extent : tensor.shape) shape.push_back(std::max<int64_t>(evaluate(extent, frame), 0));
    for (const Formula& stride : tensor.strides) strides.push_back(saturating_mul(evaluate(stride, frame), lanes));
    if (lanes > 1) {
      shape.push_back(lanes);
      strides.push_back(1);
    }
    const TensorView view{.data = std::bit_cast<void*>(frame[tensor.storage]),
                          .byte_offset = static_cast<uint64_t>(evaluate(tensor.byte_offset, frame)),
                          .device = device,
                          .type = tensor.type.element(),
                          .shape = shape,
                          .strides = tensor.strides.empty() ? nullptr : strides.data()};
    const Loan* loan = loans;
    while (loan && loan->slot != tensor.storage) loan = loan->outer;
    return Tensor(view, lanes, loan ? loan->memory : registry->share_arguments());
  }
};

}  // namespace

void execute(const Plan& plan, const Kernels& kernels, std::span<uint64_t> frame, Device device, Stream stream,
             const Registry* registry) {
  Executor{kernels, frame, device, stream, registry}.run(plan.steps);
}

}  // namespace treadle::runtime
