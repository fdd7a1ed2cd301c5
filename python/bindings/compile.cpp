// Targets, and the compiler's front door.

#include "driver/compile.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "driver/named_rules.h"
#include "registry.h"
#include "values.h"

namespace treadle::python {
namespace {

/// A Python function of a source and a target's text. The variants that are built later keep it, so any thread may
/// call it or let go of it, and may do so after the interpreter has ended.
class SourceCallback {
 public:
  explicit SourceCallback(const nb::callable& function) : function_(share(function)) {}

  template <class Read>
  auto call(const std::string& source, Target target, const Read& read) const {
    if (!nb::is_alive()) throw DeviceError("a compile needs its Python callback, but Python has ended");
    target.options["arch"] = target.arch;
    const nb::gil_scoped_acquire held;
    return read(nb::handle(function_.get())(source, to_string(target)));
  }

 private:
  std::shared_ptr<PyObject> function_;
};

CudaCallbacks cuda_callbacks(const std::optional<nb::callable>& postprocess,
                             const std::optional<nb::callable>& compiler) {
  CudaCallbacks callbacks;
  if (postprocess) {
    callbacks.postprocess = [callback = SourceCallback(*postprocess)](const std::string& source, const Target& target) {
      return callback.call(source, target, [](nb::handle text) { return nb::cast<std::string>(text); });
    };
  }
  if (compiler) {
    callbacks.compile = [callback = SourceCallback(*compiler)](const std::string& source, const Target& target) {
      return callback.call(source, target, [](nb::handle pair) {
        const auto image = nb::cast<nb::bytes>(pair[0]);
        return CudaCallbacks::Image{{image.c_str(), image.size()}, nb::cast<bool>(pair[1])};
      });
    };
  }
  return callbacks;
}

nb::object compile_module(const Module& module, const std::string& target, bool auto_schedule, bool verify,
                          const std::map<std::string, int64_t>& choices, const std::optional<nb::callable>& observer,
                          const std::optional<nb::callable>& postprocess, const std::optional<nb::callable>& compiler,
                          const std::vector<std::pair<std::string, nb::callable>>& rules) {
  CompileOptions options{.auto_schedule = auto_schedule,
                         .choices = {choices.begin(), choices.end()},
                         .verifies = verify,
                         .cuda_callbacks = cuda_callbacks(postprocess, compiler)};
  if (observer) {
    options.observer = [&](std::string_view step, const Function& function) {
      const nb::gil_scoped_acquire held;
      (*observer)(std::string(step), Function(function));
    };
  }
  for (const auto& rule : rules) {
    options.rules.push_back({rule.first, [&](const Function& function) {
                               const nb::gil_scoped_acquire held;
                               return nb::cast<std::optional<Function>>(rule.second(Function(function)));
                             }});
  }
  runtime::Module compiled;
  {
    const nb::gil_scoped_release released;
    compiled = compile(module, Target::parse(target), options);
  }
  return make_executable(std::move(compiled));
}

}  // namespace

void bind_compile(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "parse_target",
      [](const std::string& text) {
        const Target target = Target::parse(text);
        return nb::make_tuple(to_string(target.kind), target.options, to_string(target));
      },
      "text"_a, nb::sig("def parse_target(text: str) -> tuple[str, dict[str, str], str]"));
  module.def(
      "target_abilities",
      [](const std::string& text) {
        const Target target = Target::parse(text);
        if (!target.is_gpu()) return std::map<std::string, std::string>();
        // As in TVM, a CUDA target names the shared memory that a block has without asking for more.
        return (target.kind == TargetKind::cuda ? target : resolve(target)).abilities();
      },
      "text"_a);
  module.def(
      "resolved_arch", [](const std::string& target) { return resolve(Target::parse(target)).arch; }, "target"_a);
  module.def(
      "compile", compile_module, "module"_a, "target"_a, "auto_schedule"_a = true, "verify"_a = false,
      "choices"_a = std::map<std::string, int64_t>(), "observer"_a = nb::none(), "postprocess"_a = nb::none(),
      "compiler"_a = nb::none(), "rules"_a = nb::tuple(),
      nb::sig("def compile(module: IRModule, target: str, auto_schedule: bool = True, verify: bool = False, "
              "choices: dict[str, int] = {}, "
              "observer: collections.abc.Callable[[str, PrimFunc], object] | None = None, "
              "postprocess: collections.abc.Callable[[str, str], str] | None = None, "
              "compiler: collections.abc.Callable[[str, str], tuple[bytes, bool]] | None = None, "
              "rules: collections.abc.Sequence[tuple[str, collections.abc.Callable[[PrimFunc], PrimFunc | None]]] = ()"
              ") -> Executable"));

  nb::enum_<NamedRule>(module, "NamedRule")
      .value("matmul", NamedRule::matmul)
      .value("low_batch_gemv", NamedRule::low_batch_gemv)
      .value("gemv", NamedRule::gemv)
      .value("reduction", NamedRule::reduction)
      .value("general_reduction", NamedRule::general_reduction)
      .value("rms_norm", NamedRule::rms_norm);
  module.def(
      "apply_named_rule",
      [](NamedRule rule, const Function& function, const std::string& target) {
        return apply_named_rule(rule, function, Target::parse(target));
      },
      "rule"_a, "function"_a, "target"_a, nb::call_guard<AtCaller>());
}

}  // namespace treadle::python
