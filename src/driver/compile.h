#pragma once

#include "lower/lower.h"
#include "rules/context.h"
#include "runtime/function.h"

namespace treadle {

/// The user's say in how CUDA C becomes an image. Either may be empty. Each is called once a variant, on the thread
/// that first needs it, and lives as long as the compiled function.
struct CudaCallbacks {
  struct Image {
    std::string bytes;           ///< PTX or a cubin
    bool is_from_nvrtc = false;  ///< for the very source that was given
  };

  std::function<std::string(const std::string& source, const Target&)> postprocess;
  std::function<Image(const std::string& source, const Target&)> compile;
};

/// It gives the function with a schedule, or nothing if it declines.
struct UsersRule {
  std::string name;
  std::function<std::optional<Function>(const Function&)> apply;
};

struct CompileOptions {
  /// Whether a function with no schedule gets one.
  bool auto_schedule = true;
  /// Tried in order on each function with no schedule, before the automatic one, and not kept.
  std::vector<UsersRule> rules;
  RuleChoices choices;
  /// Check the IR after every pass.
  bool verifies = false;
  /// Sees the passes of each function's first variant. The others are compiled later, if a call needs them.
  PassObserver observer;
  CudaCallbacks cuda_callbacks;
};

/// Fills in what the user left open from the device that is present. With no GPU, the architecture is sm_80.
Target resolve(Target target);

/// The module's entry is its only function, or else the one called "main".
runtime::Module compile(const Module& module, const Target& target, const CompileOptions& options = {});

}  // namespace treadle
