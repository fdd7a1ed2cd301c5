#include "lower/split_host.h"

#include <algorithm>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/tensor_operand.h"
#include "lower/capabilities.h"
#include "lower/tensor_maps.h"
#include "support/stack.h"

namespace treadle {
namespace {

using runtime::CallStep;
using runtime::Formula;
using runtime::Slot;
using runtime::Steps;

/// LLVM takes more than linear time over one function, so a long program becomes several kernels.
constexpr ptrdiff_t kMostCpuStages = 32;

void check_limits(const Function& kernel, const Launch& launch, const Target& target) {
  const auto check = [&](int64_t request, int64_t limit, std::string_view what, std::string_view remedy) {
    if (request <= limit) return;
    throw ProgramError("kernel `{}` asks for {} {}, but the target allows {}", kernel.name, request, what, limit)
        .help("{}", remedy);
  };
  int64_t threads = 1;
  for (const ThreadIndex& index : launch.indices) {
    const int64_t extent = as_int(index.extent).value_or(1);
    const size_t dimension = static_cast<size_t>(index.axis) % 3;
    if (is_block_axis(index.axis)) {
      check(extent, target.max_grid[dimension], fmt::format("blocks on {}", index.axis),
            "split the loop, or bind it to blockIdx.x");
    } else {
      check(extent, target.max_block[dimension], fmt::format("threads on {}", index.axis),
            "split the loop, and bind a part of it");
      threads *= extent;
    }
  }
  check(threads, target.max_threads_per_block, "threads a block", "split a loop, and bind a part of it");
  if (!launch.cluster.empty() && !has_intrinsic(target, Intrinsic::cluster_wait)) {
    throw ProgramError("kernel `{}` has clusters, which need CUDA on sm_90 or later", kernel.name);
  }
  int64_t shared_bytes = 0;
  walk(launch.body, [&](const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    if (is_shared(buffer->scope)) shared_bytes += as_int(buffer->shape[0]).value_or(0) * buffer->type.bytes();
  });
  check(shared_bytes, target.max_shared_bytes, "bytes of shared memory", "use smaller tiles");
  const auto is_buffer = [](const Parameter& parameter) { return static_cast<bool>(parameter.buffer); };
  check(std::ranges::count_if(kernel.parameters, is_buffer), target.max_buffers, "buffers",
        "pack several tensors into one");
}

/// Whether anything under `root` is for the plan alone to do: a call of a registered function, or a part of one.
bool needs_plan(const Stmt& root) {
  bool found = false;
  walk(root, [&](const Call& call) { found |= info(call.intrinsic).runs_on == RunsOn::cpu; });
  return found;
}

class HostSplitter {
 public:
  HostSplitter(const Function& function, const Interface& interface, const Target& target)
      : function_(function), target_(target), calls_out_(needs_plan(function.body)), slots_(interface.slots) {
    result_.plan.slots = interface.signature.slots();
    for (const auto& [var, value] : interface.derived) {
      result_.plan.steps.emplace_back(runtime::AssignStep{new_slot(var), formula(value)});
    }
  }

  Lowered split() && {
    add_steps(function_.body, result_.plan.steps);
    return std::move(result_);
  }

 private:
  Slot new_slot(const Var& var) { return slots_[var] = result_.plan.slots++; }

  static ProgramError outside_kernel() {
    return ProgramError("no loop around this is bound to GPU threads, so it is outside every kernel")
        .help("bind one to blockIdx.x or threadIdx.x; outside kernels the host only does integer arithmetic on sizes");
  }

  Formula formula(const Expr& expr) const {
    std::optional<Formula> result = to_formula(expr, slots_);
    if (!result) throw outside_kernel();
    return std::move(*result);
  }

  /// A number as a slot would hold it. On a CPU, a kernel works out what a formula cannot.
  Formula computed(const Expr& value, Steps& steps) {
    const DataType type = value.type();
    if (const auto* number = value.as<FloatImm>()) {
      return formula(int64(static_cast<int64_t>(float_to_bits(type, number->value))));
    }
    if (const Var var = Var::from(value); slots_.contains(var)) return read_slot(slots_.at(var));
    if (target_.is_gpu() || to_formula(value, slots_)) return formula(value);
    const Buffer result({.name = "result", .type = type.is_float() ? type : kInt64, .shape = {int64(1)}});
    runtime::LaunchStep step = add_kernel(Store{result, {int64(0)}, cast(result->type, value)});
    result_.kernels.back().parameters.emplace_back(result);
    const Slot slot = result_.plan.slots++;
    step.result = slot;
    steps.emplace_back(std::move(step));
    return read_slot(slot);
  }

  static Formula read_slot(Slot slot) { return {.tokens = {{Formula::Op::slot, slot}}}; }

  bool calls_out(const Stmt& stmt) const { return calls_out_ && needs_plan(stmt); }

  Steps steps_of(const Stmt& stmt) {
    Steps steps;
    add_steps(stmt, steps);
    return steps;
  }

  void add_steps(const Stmt& stmt, Steps& steps) {
    if (is_no_op(stmt)) return;
    const SiteScope here(stmt.site());
    const auto* allocate = stmt.as<Allocate>();
    const bool is_setup = stmt.as<View>() || (allocate && allocate->buffer->scope == Scope::global &&
                                              to_formula(allocate->buffer->shape[0], slots_));
    if (!target_.is_gpu() && !is_setup && !calls_out(stmt)) return add_cpu_kernels(stmt, steps);
    const auto* loop = stmt.as<For>();
    if (calls_out(stmt) && (stmt.as<While>() || (!target_.is_gpu() && jumps_out(loop ? loop->body : stmt)))) {
      throw ProgramError("`call_packed` cannot be in a `while`, or beside a `break`, `continue` or `return`")
          .help("use a `for` loop and an `if`");
    }
    with_stack_room([&] { match(stmt, [&](const auto& node) { add(node, steps); }); });
  }

  void add_cpu_kernels(const Stmt& stmt, Steps& steps) {
    const std::vector<Stmt> stages = statements_of(stmt);
    const ptrdiff_t most = jumps_out(stmt) ? std::ssize(stages) : kMostCpuStages;
    for (auto first = stages.begin(); first != stages.end();) {
      const auto last = first + std::min(most, stages.end() - first);
      steps.emplace_back(add_kernel(sequence({first, last})));
      first = last;
    }
  }

  [[noreturn]] static void add(const auto& /*node*/, Steps& /*steps*/) { throw outside_kernel(); }

  void add(const Seq& seq, Steps& steps) {
    for (const Stmt& member : seq.body) add_steps(member, steps);
  }

  void add(const Evaluate& evaluate, Steps& steps) {
    if (!is_call_of(evaluate.value, Intrinsic::call_packed)) throw outside_kernel();
    steps.emplace_back(call_step(evaluate.value, steps));
  }

  void add(const Let& let, Steps& steps) {
    const DataType type = let.var.type();
    if (is_call_of(let.value, Intrinsic::call_packed)) {
      if (!type.is_number() || type.is_vector()) throw ProgramError("`call_packed` gives a number, not {}", type);
      CallStep step = call_step(let.value, steps);
      step.result_type = type;
      step.result = new_slot(let.var);
      steps.emplace_back(std::move(step));
      return add_steps(let.body, steps);
    }
    if (type.is_handle() && calls_out(let.body)) return add_steps(substitute(let.body, {{let.var, let.value}}), steps);
    if (to_formula(let.value, slots_) || (!target_.is_gpu() && type.is_scalar())) {
      Formula value = computed(let.value, steps);
      steps.emplace_back(runtime::AssignStep{new_slot(let.var), std::move(value)});
      return add_steps(let.body, steps);
    }
    // Each kernel works this one out for itself, which gives the same value unless what it reads changes.
    const VarSet written = storage_use(let.body).written;
    const auto changes = [&](const Var& data) { return written.contains(data); };
    if (let.value.effect() == Effect::writes || std::ranges::any_of(storage_use(let.value).read, changes))
      throw outside_kernel();
    prologue_.emplace_back(Let{let.var, let.value, no_op()});
    add_steps(let.body, steps);
    prologue_.pop_back();
  }

  void add(const If& branch, Steps& steps) {
    const Formula condition = computed(branch.condition, steps);
    steps.emplace_back(runtime::BranchStep{condition, steps_of(branch.then), steps_of(branch.otherwise)});
  }

  void add(const For& loop, Steps& steps) {
    const Formula extent = computed(loop.extent, steps);
    steps.emplace_back(runtime::LoopStep{new_slot(loop.var), extent, steps_of(loop.body)});
  }

  void add(const Assert& assertion, Steps& steps) {
    steps.emplace_back(runtime::AssertStep{formula(assertion.condition), assertion.message});
  }

  void add(const Allocate& allocate, Steps& steps) {
    const Buffer& buffer = allocate.buffer;
    BufferInfo info = *buffer;
    info.is_exclusive = true;
    info.scope = Scope::global;
    storage_[buffer->data] = {buffer, Buffer(std::move(info))};
    const Formula bytes = computed(element_count({buffer->shape[0], int64(buffer->type.bytes())}), steps);
    steps.emplace_back(runtime::WorkspaceStep{buffer->name, new_slot(buffer->data), bytes, steps_of(allocate.body),
                                              lent_.contains(buffer->data)});
  }

  void add(const View& view, Steps& steps) {
    const bool is_first = storage_.try_emplace(view.buffer->data, Storage{view.buffer, view.buffer}).second;
    if (!is_first) prologue_.emplace_back(View{view.buffer, no_op()});
    add_steps(view.body, steps);
    if (!is_first) prologue_.pop_back();
  }

  void add(const Launch& launch, Steps& steps) {
    const Formula one = formula(int64(1));
    Launch whole = launch;
    std::vector<runtime::TensorMapSpec> tensor_maps;
    whole.body = extract_tensor_maps(with_prologue(launch.body), slots_, tensor_maps);
    runtime::LaunchStep step = add_kernel(whole);
    step.tensor_maps = std::move(tensor_maps);
    step.is_cooperative = calls(launch.body, Intrinsic::grid_sync);
    std::ranges::copy(launch.cluster, step.cluster.begin());
    check_limits(result_.kernels.back(), launch, target_);
    require_types(target_, result_.kernels.back());
    step.grid = step.block = {one, one, one};
    for (const ThreadIndex& index : launch.indices) {
      (is_block_axis(index.axis) ? step.grid : step.block)[static_cast<size_t>(index.axis) % 3] = formula(index.extent);
    }
    walk(launch.body, [&](const Allocate& allocate) {
      if (allocate.buffer->scope == Scope::shared_dynamic)
        step.dynamic_shared_bytes = formula(allocate.buffer->shape[0]);
    });
    steps.emplace_back(std::move(step));
  }

  /// Adds to `steps` whatever works out the arguments.
  CallStep call_step(const Expr& call, Steps& steps) {
    const std::vector<Expr>& operands = call.as<Call>()->operands;
    CallStep step{.name = operands[0].as<StringImm>()->value};
    for (const Expr& operand : std::span(operands).subspan(1)) {
      if (const auto* text = operand.as<StringImm>()) {
        step.arguments.emplace_back(text->value);
      } else if (const std::optional<TensorOperand> tensor = as_tensor_operand(operand)) {
        step.arguments.emplace_back(tensor_argument(*tensor, steps));
      } else if (operand.type().is_number() && operand.type().is_scalar()) {
        step.arguments.emplace_back(CallStep::Number{operand.type(), computed(operand, steps)});
      } else {
        throw ProgramError("`call_packed` cannot pass `{}` to `{}`", operand, step.name)
            .help("pass buffers, scalars and text");
      }
    }
    return step;
  }

  CallStep::Tensor tensor_argument(const TensorOperand& tensor, Steps& steps) {
    const auto* address = tensor.pointer.as<AddressOf>();
    const Var storage = address ? address->buffer->data : Var::from(tensor.pointer);
    if (!slots_.contains(storage)) {
      throw ProgramError("`call_packed` cannot reach `{}`", address ? address->buffer->data : tensor.pointer)
          .help("pass a parameter, or a buffer in global memory");
    }
    lent_.insert(storage);
    Expr bytes = cast(kInt64, tensor.offset) * tensor.type.bytes();
    if (address) bytes = bytes + element_offset(*address) * address->buffer->type.bytes();
    CallStep::Tensor argument{tensor.type, slots_.at(storage), computed(bytes, steps)};
    for (const Expr& extent : tensor.shape) argument.shape.push_back(computed(extent, steps));
    for (const Expr& stride : tensor.strides) argument.strides.push_back(computed(stride, steps));
    return argument;
  }

  /// `body`, under those of the host's views and values that it needs.
  Stmt with_prologue(Stmt body) const {
    for (auto entry = prologue_.rbegin(); entry != prologue_.rend(); ++entry) {
      if (const auto* let = entry->as<Let>()) {
        if (variables_in(body).contains(let->var)) body = Let{let->var, let->value, body};
      } else if (const Buffer& view = entry->as<View>()->buffer; storage_in(body).contains(view->data)) {
        body = View{view, body};
      }
    }
    return body;
  }

  static VarSet storage_in(const Stmt& stmt) {
    StorageUse use = storage_use(stmt);
    use.read.merge(use.written);
    return use.read;
  }

  runtime::LaunchStep add_kernel(const Stmt& stmt) {
    const Stmt body = stmt.as<Launch>() ? stmt : with_prologue(stmt);
    if (calls_out(body)) {
      throw ProgramError("`call_packed` cannot be called inside this expression")
          .help("give it a statement of its own, under an `if` if need be");
    }
    const size_t number = result_.kernels.size();
    Function kernel{.name = function_.name + "_kernel" + (number == 0 ? "" : fmt::format("_{}", number)),
                    .site = stmt.site()};
    VarSet scalars = variables_in(body);
    BufferMap<Buffer> parameters;
    for (const Var& data : storage_in(body)) {
      const auto storage = storage_.find(data);
      if (storage == storage_.end()) continue;
      parameters[storage->second.buffer] = storage->second.parameter;
      kernel.parameters.emplace_back(storage->second.parameter);
      scalars.merge(variables_in(storage->second.buffer->shape[0]));
    }
    std::ranges::sort(kernel.parameters, {}, [&](const Parameter& parameter) { return slots_.at(parameter.var); });
    for (const Var& var : scalars) {
      if (slots_.contains(var) && !storage_.contains(var)) kernel.parameters.emplace_back(var);
    }
    kernel.body = substitute(body, {}, parameters);

    runtime::LaunchStep step{.kernel = static_cast<int>(number)};
    for (const Parameter& parameter : kernel.parameters) step.arguments.push_back(slots_.at(parameter.var));
    result_.kernels.push_back(std::move(kernel));
    return step;
  }

  /// The flat buffer that covers a piece of the host's storage, and the same as a kernel's parameter.
  struct Storage {
    Buffer buffer;
    Buffer parameter;
  };

  const Function& function_;
  const Target& target_;
  bool calls_out_;
  VarMap<Slot> slots_;
  VarSet lent_;  // the storage that registered functions are given
  VarMap<Storage> storage_;
  std::vector<Stmt> prologue_;  // lets and views, outermost first, that kernels repeat
  Lowered result_;
};

}  // namespace

Lowered split_host(const Function& function, const Interface& interface, const Target& target) {
  return HostSplitter(function, interface, target).split();
}

}  // namespace treadle
