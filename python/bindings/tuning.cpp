// What the tuner needs of the compiler and the runtime.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "driver/tunable.h"
#include "executable.h"
#include "runtime/stored/format.h"
#include "runtime/timing.h"
#include "values.h"

namespace treadle::python {
namespace {

using Numbers = std::map<std::string, int64_t>;
using Parameters = std::map<std::string, std::pair<int64_t, std::vector<int64_t>>>;

std::tuple<Function, Parameters, std::vector<std::vector<Numbers>>> schedule(const Tunable& self,
                                                                             const Numbers& choices) {
  Offers offers;
  Function function = self.schedule({choices.begin(), choices.end()}, offers);
  Parameters parameters;
  for (const auto& [name, parameter] : offers.parameters) parameters[name] = {parameter.value, parameter.values};
  std::vector<std::vector<Numbers>> rankings;
  for (const std::vector<RuleChoices>& ranking : offers.rankings) {
    rankings.emplace_back();
    for (const RuleChoices& each : ranking) rankings.back().emplace_back(each.begin(), each.end());
  }
  return {std::move(function), std::move(parameters), std::move(rankings)};
}

std::vector<double> time_calls(nb::handle executable, const std::vector<nb::tuple>& arguments, int repeat) {
  if (arguments.empty()) throw ArgumentError("there are no calls to time");
  std::deque<runtime::Call> calls;
  for (const nb::tuple& each : arguments) {
    const CheckedCall checked = check_call(executable, each);
    calls.emplace_back(*checked.function, checked.frame, checked.device, nullptr);
  }
  const nb::gil_scoped_release unlocked;
  return runtime::time_calls(calls, repeat);
}

}  // namespace

void bind_tuning(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Tunable>(module, "Tunable")
      .def(
          "__init__",
          [](Tunable* self, const Function& function, const std::string& target, const Numbers& sizes, bool verify) {
            std::construct_at(self, function, Target::parse(target), sizes, verify);
          },
          "function"_a, "target"_a, "sizes"_a, "verify"_a = false)
      .def_prop_ro("written",
                   [](const Tunable& self) {
                     std::vector<bool> written;
                     for (const auto& parameter : self.signature().parameters) written.push_back(parameter.is_written);
                     return written;
                   })
      .def("schedule", schedule, "choices"_a,
           "The scheduled function, each parameter's value and the values offered, and the rankings.")
      .def(
          "build_library",
          [](const Tunable& self, const Numbers& choices) {
            const std::string file = runtime::stored::write_library(self.build({choices.begin(), choices.end()}));
            return nb::bytes(file.data(), file.size());
          },
          "choices"_a);
  module.def(
      "read_library",
      [](const nb::bytes& file) {
        return make_executable(runtime::stored::read_library({file.c_str(), file.size()}, "a candidate"));
      },
      "file"_a, nb::sig("def read_library(file: bytes) -> Executable"));
  module.def("time_calls", time_calls, "executable"_a, "arguments"_a, "repeat"_a,
             "The mean seconds of a call, in each of `repeat` runs through the tuples of arguments.");
}

}  // namespace treadle::python
