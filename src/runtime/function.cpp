#include "runtime/function.h"

#include <chrono>
#include <ctime>

#include "runtime/bind_arguments.h"
#include "runtime/execute.h"
#include "runtime/formula.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr std::chrono::microseconds kBriefTime(50);
constexpr std::chrono::milliseconds kLongTime(5);
constexpr unsigned kBriefCallsPerCheck = 8;

/// Right only to a few milliseconds, but cheaper than the steady clock.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Hashes the slots that decide how long a call takes: all but addresses and floats.
uint64_t hash_sizes(const Signature& signature, std::span<const uint64_t> frame) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  uint64_t hash = kOddMultiplier;
  for (size_t slot = 0; slot < frame.size(); ++slot) {
    const ParameterSpec* const spec = slot < signature.parameters.size() ? &signature.parameters[slot] : nullptr;
    if (!spec || !(spec->is_tensor || spec->type.is_float())) hash = (hash ^ frame[slot]) * kOddMultiplier;
  }
  return hash;
}

}  // namespace

const Program& LazyProgram::get() const {
  if (const Program* const built = built_) return *built;
  const std::scoped_lock lock(building_);
  if (!owned_) {
    owned_ = std::make_unique<const Program>(build_());
    built_ = owned_.get();
  }
  return *owned_;
}

Function::Function(Signature signature, Device::Kind device_kind, std::vector<Variant> variants)
    : signature_(std::move(signature)), device_kind_(device_kind) {
  ensure(!variants.empty(), "a function has a variant");
  for (auto& [guard, build] : variants) {
    variants_.push_back({std::move(guard), std::make_unique<LazyProgram>(std::move(build))});
  }
}

void Function::operator()(std::span<const Argument> arguments, Stream stream) const {
  Call(*this, arguments).run(stream);
}

Call::Call(const Function& function, std::span<const Argument> arguments, const Registry* registry)
    : function_(function),
      registry_(registry),
      frame_(function.signature_.slots()),
      device_(bind_arguments(function.signature_, function.device_kind_, arguments, frame_.span())) {
  prepare();
}

Call::Call(const Function& function, std::span<const uint64_t> frame, Device device, const Registry* registry)
    : function_(function), registry_(registry), frame_(frame.size()), device_(device) {
  std::ranges::copy(frame, frame_.data());
  prepare();
}

void Call::prepare() {
  program_ = choose_program(false);
  sizes_ = hash_sizes(function_.signature_, frame_.span());
  is_brief_ = program_ && !device_.is_simulated() && sizes_ == function_.brief_sizes_.load(std::memory_order_relaxed);
}

const Program* Call::choose_program(bool may_build) const {
  const auto holds = [&](const std::optional<Formula>& test) { return !test || evaluate(*test, frame_.span()) != 0; };
  const auto ready = [&](const LazyProgram& lazy) { return may_build ? &lazy.get() : lazy.peek(); };
  for (const Function::LazyVariant& variant : function_.variants_) {
    if (!holds(variant.guard)) continue;
    const Program* program = ready(*variant.program);
    if (program && device_.is_simulated() && program->for_simulator) program = ready(*program->for_simulator);
    if (!program || holds(program->plan.requirement)) return program;
  }
  throw ArgumentError("`{}` was not compiled for arguments of these sizes and alignments", function_.signature_.name);
}

const Program& Call::program() {
  if (!program_) program_ = choose_program(true);
  return *program_;
}

void Call::run(Stream stream) {
  frame_.resize(std::max<size_t>(frame_.size(), program().plan.slots));
  const Kernels& kernels = device_.is_simulated() ? program_->simulated_kernels : program_->kernels;
  if (is_brief_) {
    // The time may depend on the tensors' contents too. Checking every call would add a fifth to the briefest.
    const unsigned count = function_.brief_calls_.load(std::memory_order_relaxed) + 1;
    function_.brief_calls_.store(count, std::memory_order_relaxed);
    if (count % kBriefCallsPerCheck != 0) {
      return execute(program_->plan, kernels, frame_.span(), device_, stream, registry_);
    }
    const auto start = coarse_now();
    execute(program_->plan, kernels, frame_.span(), device_, stream, registry_);
    is_brief_ = coarse_now() - start < kLongTime;
    if (!is_brief_) function_.brief_sizes_.store(0, std::memory_order_relaxed);
    return;
  }

  const auto start = std::chrono::steady_clock::now();
  execute(program_->plan, kernels, frame_.span(), device_, stream, registry_);
  is_brief_ = std::chrono::steady_clock::now() - start < kBriefTime;
  if (is_brief_) function_.brief_sizes_.store(sizes_, std::memory_order_relaxed);
}

std::shared_ptr<const Function> Module::find(std::string_view name) const {
  const auto found = std::ranges::find_if(functions, [&](const auto& one) { return one->signature().name == name; });
  return found == functions.end() ? nullptr : *found;
}

std::string Module::source() const {
  std::vector<std::string_view> sources;
  for (const auto& function : functions) sources.emplace_back(function->program().source);
  return join(sources, "\n");
}

}  // namespace treadle::runtime
