// Compiled modules as Python callables. A call of one takes a fraction of a microsecond, so it goes straight through
// the type's call slot, and allocates only for tensors that must be asked for a DLPack capsule.

#include "executable.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <numeric>

#include "driver/export.h"
#include "explanation.h"
#include "foreign_tensor.h"
#include "launch_description.h"
#include "registry.h"
#include "runtime/bind_arguments.h"
#include "runtime/function.h"
#include "runtime/stored/format.h"
#include "runtime/timing.h"
#include "support/error.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using runtime::Argument;
using runtime::Device;

Argument read_integer(nb::handle integer) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return value;
  if (uint64_t large = 0; nb::try_cast(integer, large)) return large;
  throw ArgumentError("the integer is out of range, as it needs more than 64 bits");
}

/// From NumPy 2.6 on, these offer themselves as tensors too.
bool is_numpy_scalar(nb::handle object) {
  const nb::handle numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  return numpy && nb::isinstance(object, numpy.attr("generic"));
}

/// NumPy's scalars, and whatever else says that it is a number.
std::optional<Argument> read_other_number(nb::handle object) {
  if (PyIndex_Check(object.ptr())) return read_integer(object.attr("__index__")());
  const nb::str kind(nb::getattr(nb::getattr(object, "dtype", nb::none()), "kind", nb::none()));
  if (kind.c_str() == std::string_view("b")) return int64_t{static_cast<bool>(nb::bool_(object))};
  if (kind.c_str() == std::string_view("c") || !nb::hasattr(object, "__float__")) return std::nullopt;
  return static_cast<double>(nb::float_(object));
}

/// The Python arguments of one call, as the runtime takes them.
class Arguments {
 public:
  Arguments(const runtime::Signature& signature, nb::handle tuple) : values_(PyTuple_Size(tuple.ptr())) {
    runtime::check_argument_count(signature, values_.size());
    size_t i = 0;
    try {
      for (; i < values_.size(); ++i) read(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(i)), &values_[i]);
    } catch (const Error& error) {
      throw ArgumentError("{}: {}", runtime::describe_argument(signature, i), error.what());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      const nb::str reason(error.value());
      const std::string_view text = reason.c_str();
      throw ArgumentError("{} cannot be read: {}", runtime::describe_argument(signature, i),
                          text.substr(0, text.find('\n')))
          .help("pass a dense tensor that holds its own data, or a number");
    }
  }

  std::span<const Argument> values() const { return values_.span(); }
  runtime::Stream stream(Device device) const { return current_stream(device, table_); }

 private:
  void read(nb::handle object, Argument* place) {
    Argument& value = *std::construct_at(place, std::in_place_type<runtime::TensorView>);
    if (PyLong_CheckExact(object.ptr())) {
      value = read_integer(object);
    } else if (PyFloat_CheckExact(object.ptr())) {
      value = PyFloat_AsDouble(object.ptr());
    } else if (!peek_tensor(object, std::get<runtime::TensorView>(value), table_)) {
      value = read_slowly(object);
    }
  }

  Argument read_slowly(nb::handle object) {
    if (std::optional<BorrowedTensor> borrowed = is_numpy_scalar(object) ? std::nullopt : borrow_tensor(object)) {
      owners_.push_back(std::move(borrowed->owner));
      return borrowed->view;
    }
    if (const std::optional<Argument> number = read_other_number(object)) return *number;
    throw ArgumentError("an object of type `{}` is neither a tensor nor a real number", nb::inst_name(object).c_str())
        .help("pass a number, a treadle tensor, a NumPy array, a PyTorch tensor or another DLPack tensor");
  }

  runtime::SmallBuffer<Argument, 32> values_;
  std::vector<std::shared_ptr<const void>> owners_;
  const runtime::dlpack::ExchangeTable* table_ = nullptr;
};

struct Executable {
  std::shared_ptr<const runtime::Module> module;
  std::shared_ptr<const runtime::Function> entry;  ///< may be null

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const auto& function : module->functions) names.push_back(function->signature().name);
    return names;
  }

  Executable with_entry(std::string_view name) const {
    if (auto function = module->find(name)) return {module, std::move(function)};
    throw ArgumentError("there is no function named `{}`", name).help("the functions are: {}", join(names()));
  }

  std::string source() const { return module->source(); }

  void require_entry() const {
    if (entry) return;
    throw ArgumentError("this module has no entry function, so it cannot be called")
        .help("choose one of {} by name, as in `executable[name](...)`", join(names()));
  }

  nb::dict describe_launches(const nb::args& positional) const {
    require_entry();
    return to_dict(runtime::describe_launches(*entry, Arguments(entry->signature(), positional).values()));
  }

  nb::object explain(const nb::kwargs& sizes) const {
    if (entry) return python::explain(*module, entry->signature().name, sizes);
    throw ArgumentError("this module has no entry function to explain")
        .help("choose one of {} by name, as in `executable[name].explain()`", join(names()));
  }

  void export_library(const std::filesystem::path& path) const {
    treadle::export_library({module->functions, entry ? entry->signature().name : ""}, path);
  }

  void call(nb::handle positional, nb::handle named) const {
    require_entry();
    if (named && nb::len(named) != 0)
      throw ArgumentError("`{}` takes its arguments by position", entry->signature().name);
    const Arguments arguments(entry->signature(), positional);
    const Registry registry(positional);
    runtime::Call call(*entry, arguments.values(), &registry);
    run_call(call, arguments.stream(call.device()));
  }
};

Executable executable_of(runtime::Module module) {
  auto entry = module.find(module.entry);
  return {std::make_shared<const runtime::Module>(std::move(module)), std::move(entry)};
}

/// The entry is that of the first part that has one.
Executable join_executables(const std::vector<Executable>& parts) {
  runtime::Module whole;
  for (const auto& [module, entry] : parts) {
    for (const auto& function : module->functions) {
      const std::string& name = function->signature().name;
      if (whole.find(name)) throw ArgumentError("two functions are named `{}`", name).help("give each its own name");
      whole.functions.push_back(function);
    }
    if (entry && whole.entry.empty()) whole.entry = entry->signature().name;
  }
  return executable_of(std::move(whole));
}

PyObject* call_slot(PyObject* self, PyObject* positional, PyObject* named) noexcept {
  try {
    if (!nb::inst_ready(self)) throw ArgumentError("this executable is empty").help("get one from `treadle.compile`");
    nb::inst_ptr<Executable>(self)->call(positional, named);
    return nb::none().release().ptr();
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

struct Timing {
  std::vector<double> results;
  bool is_simulated;

  double mean() const { return std::reduce(results.begin(), results.end()) / static_cast<double>(results.size()); }

  double median() const {
    std::vector<double> sorted = results;
    std::ranges::sort(sorted);
    return std::midpoint(sorted[(sorted.size() - 1) / 2], sorted[sorted.size() / 2]);
  }

  double deviation() const {
    double squares = 0;
    for (const double centre = mean(); const double result : results) squares += (result - centre) * (result - centre);
    return std::sqrt(squares / static_cast<double>(results.size()));
  }
};

struct TimeEvaluator {
  std::shared_ptr<const runtime::Function> function;
  runtime::TimingOptions options;

  Timing measure(const nb::args& positional) const {
    const Arguments arguments(function->signature(), positional);
    const Registry registry(positional);
    runtime::Call call(*function, arguments.values(), &registry);
    runtime::Stream stream = arguments.stream(call.device());
    const nb::gil_scoped_release unlocked;
    return {runtime::time_call(call, stream, options), call.device().is_simulated()};
  }
};

TimeEvaluator make_time_evaluator(const Executable& self, const std::string& name, Device device, int64_t number,
                                  int64_t repeat, double min_repeat_ms) {
  auto function = self.with_entry(name).entry;
  if (device.real().kind != function->device_kind()) {
    throw ArgumentError("`{}` runs on a {} device, so it cannot be timed on {}", name, function->device_kind(), device);
  }
  if (number < 1 || repeat < 1 || !std::isfinite(min_repeat_ms)) {
    throw ArgumentError("`number` and `repeat` must be at least 1, and `min_repeat_ms` must be finite");
  }
  return {std::move(function), {number, repeat, min_repeat_ms}};
}

void bind_timing(nb::module_& module) {
  nb::class_<Timing>(module, "Timing", "The seconds that one call took, in each measurement.")
      .def_ro("results", &Timing::results)
      .def_ro("is_simulated", &Timing::is_simulated,
              "If so, these are the simulator's times, and say nothing of a GPU.")
      .def_prop_ro("mean", &Timing::mean)
      .def_prop_ro("median", &Timing::median)
      .def_prop_ro("std", &Timing::deviation)
      .def_prop_ro("min", [](const Timing& self) { return std::ranges::min(self.results); })
      .def_prop_ro("max", [](const Timing& self) { return std::ranges::max(self.results); })
      .def("__repr__", [](const Timing& self) {
        return fmt::format("<treadle.Timing{}: mean {:.3f} us, median {:.3f} us, of {}>",
                           self.is_simulated ? " (simulated)" : "", self.mean() * 1e6, self.median() * 1e6,
                           self.results.size());
      });
  nb::class_<TimeEvaluator>(module, "TimeEvaluator", "Times a function on the arguments that it is called with.")
      .def("__call__", &TimeEvaluator::measure, nb::sig("def __call__(self, *arguments: object) -> Timing"));
}

}  // namespace

void raise_in_python() noexcept {
  try {
    nb::cpp_function([thrown = std::current_exception()] { std::rethrow_exception(thrown); })();
  } catch (nb::python_error& error) {
    error.restore();
  }
}

CheckedCall check_call(nb::handle executable, const nb::tuple& positional) {
  const auto& self = nb::cast<const Executable&>(executable);
  self.require_entry();
  const runtime::Call call(*self.entry, Arguments(self.entry->signature(), positional).values());
  return {self.entry, {call.frame().begin(), call.frame().end()}, call.device()};
}

nb::object make_executable(runtime::Module module) { return nb::cast(executable_of(std::move(module))); }

void bind_executable(nb::module_& module) {
  bind_timing(module);
  bind_explanation(module);
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)}, {0, nullptr}};
  nb::class_<Executable>(module, "Executable", nb::type_slots(slots), nb::is_weak_referenceable(),
                         "Compiled functions. Calling it runs the entry function.")
      .def(nb::init<const Executable&>(), "other"_a, "Share another's functions. This is for subclasses.")
      .def(
          "__getitem__", [](const Executable& self, const std::string& name) { return self.with_entry(name); },
          "name"_a, "The same functions, with the named one as the entry.")
      .def(
          "__contains__",
          [](const Executable& self, const std::string& name) { return self.module->find(name) != nullptr; }, "name"_a)
      .def_prop_ro("function_names", &Executable::names)
      .def_prop_ro(
          "entry_name", [](const Executable& self) { return self.entry ? self.entry->signature().name : ""; },
          "Empty if there is no entry function.")
      .def_prop_ro("_has_gpu_functions",
                   [](const Executable& self) {
                     return std::ranges::any_of(self.module->functions, [](const auto& function) {
                       return function->device_kind() != Device::Kind::cpu;
                     });
                   })
      .def_prop_ro("source", &Executable::source, nb::call_guard<nb::gil_scoped_release>(),
                   "The generated code: LLVM IR, CUDA C, OpenCL C, GLSL or Metal Shading Language.")
      .def("explain", &Executable::explain, nb::sig("def explain(self, /, **sizes: int) -> Explanation"),
           "The rule, launch and costs of each kernel. Symbolic sizes may be given by name. It compiles again.")
      .def("describe_launches", &Executable::describe_launches,
           nb::sig("def describe_launches(self, *arguments: object) -> dict[str, typing.Any]"),
           "For Metal: the source and the launches that a call with such arguments needs, as data that suits JSON.")
      .def("export_library", &Executable::export_library, "path"_a, nb::call_guard<nb::gil_scoped_release>(),
           "Compiles every variant into one file, for `load_module` and for C. Its header is `path` and then \".h\".")
      .def("time_evaluator", make_time_evaluator, "func_name"_a, "dev"_a, "number"_a = 10, "repeat"_a = 1,
           "min_repeat_ms"_a = 0.0,
           "A timer that takes `repeat` measurements of `number` calls, or of enough to fill `min_repeat_ms`.")
      .def("__repr__",
           [](const Executable& self) { return fmt::format("<treadle.Executable: {}>", join(self.names())); });
  module.def(
      "load_module",
      [](const std::filesystem::path& path) { return executable_of(runtime::stored::load_library(path)); }, "path"_a,
      nb::call_guard<nb::gil_scoped_release>(),
      "Loads what `export_library` wrote. It holds machine code, so load only a file that you trust.");
  module.def("join_executables", join_executables, "parts"_a);
}

}  // namespace treadle::python
