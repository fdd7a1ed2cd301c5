// Compiled functions, and calls of them.

#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "runtime/argument.h"
#include "runtime/code.h"
#include "runtime/plan.h"
#include "runtime/registry.h"
#include "runtime/small_buffer.h"

namespace treadle {
struct Recipe;
}

namespace treadle::runtime {

struct SourceInterface;
class LazyProgram;

struct Program {
  Plan plan;
  Kernels kernels;            ///< in the order by which the plan's launches number them
  Kernels simulated_kernels;  ///< the same, for tensors on a simulated device
  std::string source;
  std::shared_ptr<const SourceInterface> interface;  ///< for an application that launches the source itself
  Code code;                                         ///< what `kernels` were made from
  std::string why_unstorable;                        ///< empty unless `code` could not give them again
  /// Runs on a simulated device in this one's place. A program from a file has one, as it lacks `simulated_kernels`.
  std::shared_ptr<const LazyProgram> for_simulator;
};

/// Built at first need, on any thread. If that throws, so does the call, and the next one tries again.
class LazyProgram {
 public:
  explicit LazyProgram(std::function<Program()> build) : build_(std::move(build)) {}

  const Program& get() const;
  /// Null until it has been built.
  const Program* peek() const { return built_; }

 private:
  std::function<Program()> build_;
  mutable std::mutex building_;
  mutable std::unique_ptr<const Program> owned_;
  mutable std::atomic<const Program*> built_ = nullptr;
};

/// One way to run a function, for the calls that meet its guard and its plan's requirement.
struct Variant {
  /// Over the signature's slots, tensors' addresses included. Empty: always true.
  std::optional<Formula> guard;
  std::function<Program()> build;  ///< as for a `LazyProgram`
};

/// Any number of threads may call one function at once.
class Function {
 public:
  /// A call takes the first variant that fits, so the last should fit every call. None is built here.
  Function(Signature signature, Device::Kind device_kind, std::vector<Variant> variants);

  const Signature& signature() const { return signature_; }
  Device::Kind device_kind() const { return device_kind_; }
  size_t variant_count() const { return variants_.size(); }
  const std::optional<Formula>& guard(size_t variant) const { return variants_.at(variant).guard; }

  /// Builds the variant unless that has been done.
  const Program& program(size_t variant = 0) const { return variants_.at(variant).program->get(); }

  /// Checks the arguments and runs. See `Call`.
  void operator()(std::span<const Argument> arguments, Stream stream = nullptr) const;

 private:
  friend class Call;

  struct LazyVariant {
    std::optional<Formula> guard;
    std::unique_ptr<const LazyProgram> program;
  };

  Signature signature_;
  Device::Kind device_kind_;
  std::vector<LazyVariant> variants_;
  /// A hash of the sizes and integers of the last call that was seen to be brief.
  mutable std::atomic<uint64_t> brief_sizes_ = 0;
  mutable std::atomic<unsigned> brief_calls_ = 0;  ///< only roughly, if threads race
};

/// A call whose arguments have been checked. It borrows the function, the registry and the tensors' elements.
class Call {
 public:
  /// Throws ArgumentError, naming the argument, unless they all fit the signature.
  Call(const Function& function, std::span<const Argument> arguments, const Registry* registry = nullptr);
  /// Checks nothing. `frame` is that of a checked call, with addresses and scalars that would pass the same checks.
  Call(const Function& function, std::span<const uint64_t> frame, Device device, const Registry* registry);

  /// Where the tensors are.
  Device device() const { return device_; }

  /// Whether `run` has nothing to compile, and took only microseconds when it last had these sizes.
  bool is_brief() const { return is_brief_; }

  /// The variant that fits, which is built unless that has been done.
  const Program& program();
  std::span<const uint64_t> frame() const { return frame_.span(); }

  /// Runs a CPU function to its end, or queues a GPU function on `stream`. It may be repeated.
  void run(Stream stream);

 private:
  void prepare();
  const Program* choose_program(bool may_build) const;

  const Function& function_;
  const Registry* registry_;
  SmallBuffer<uint64_t, 64> frame_;
  Device device_;
  const Program* program_ = nullptr;
  uint64_t sizes_ = 0;
  bool is_brief_ = false;
};

/// What one compile gives, or one library holds.
struct Module {
  std::vector<std::shared_ptr<const Function>> functions;
  std::string entry;  ///< the name of the function that a call of the module runs; empty if there is none
  /// What the compiler made each function from, by name. The runtime does not look inside.
  std::map<std::string, std::shared_ptr<const Recipe>> recipes;

  /// By the name in its signature. Null if there is no such function.
  std::shared_ptr<const Function> find(std::string_view name) const;
  /// Of each function's first variant.
  std::string source() const;
};

}  // namespace treadle::runtime
