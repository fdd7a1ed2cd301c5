// Targets, and the compiler's front door.

#include "driver/compile.h"

#include <nanobind/stl/map.h>

#include "values.h"

namespace treadle::python {
namespace {

nb::object compile_module(const Module& module, const std::string& target, bool auto_schedule, bool verify,
                          const std::map<std::string, int64_t>& choices, const std::optional<nb::callable>& observer) {
  CompileOptions options{
      .auto_schedule = auto_schedule, .choices = {choices.begin(), choices.end()}, .verifies = verify};
  if (observer) {
    options.observer = [&](std::string_view step, const Function& function) {
      const nb::gil_scoped_acquire held;
      (*observer)(std::string(step), Function(function));
    };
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
  module.def("compile", compile_module, "module"_a, "target"_a, "auto_schedule"_a = true, "verify"_a = false,
             "choices"_a = std::map<std::string, int64_t>(), "observer"_a = nb::none(),
             nb::sig("def compile(module: IRModule, target: str, auto_schedule: bool = True, verify: bool = False, "
                     "choices: dict[str, int] = {}, "
                     "observer: collections.abc.Callable[[str, PrimFunc], object] | None = None) -> Executable"));
}

}  // namespace treadle::python
