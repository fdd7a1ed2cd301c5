#include "explanation.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "driver/explain/explain.h"
#include "support/error.h"

namespace treadle::python {
namespace {

/// A getter that gives a list of pairs as a dict.
template <class Owner, class Value>
auto as_dict(std::vector<std::pair<std::string, Value>> Owner::* field) {
  return [field](const Owner& self) {
    nb::typed<nb::dict, std::string, Value> result;
    for (const auto& [key, value] : self.*field) result[nb::cast(key)] = value;
    return result;
  };
}

}  // namespace

void bind_explanation(nb::module_& module) {
  using Group = Explanation::Group;
  using Kernel = Explanation::Kernel;
  nb::class_<Explanation> explanation(module, "Explanation",
                                      "How a function was compiled. A count that needs a missing size is text.");
  nb::class_<Kernel>(explanation, "Kernel", "One kernel and its launch. On a CPU it has only a name.")
      .def_ro("name", &Kernel::name)
      .def_ro("conditions", &Kernel::conditions, "The host's branches and loops around the launch.")
      .def_ro("grid", &Kernel::grid)
      .def_ro("block", &Kernel::block)
      .def_ro("cluster", &Kernel::cluster)
      .def_ro("shared_bytes", &Kernel::shared_bytes)
      .def_ro("registers", &Kernel::registers, "Of each thread. None unless NVRTC compiled the kernel.")
      .def_ro("local_bytes", &Kernel::local_bytes, "Of each thread's spills and arrays in memory. None likewise.");
  nb::class_<Group>(explanation, "Group", "The stages that one rule took together, or a kernel written by hand.")
      .def_ro("stages", &Group::stages, "The names of the buffers that they write.")
      .def_ro("site", &Group::site)
      .def_ro("rule", &Group::rule)
      .def_prop_ro("facts", as_dict(&Group::facts), "What the rule chose, such as its tile.")
      .def_prop_ro("declined", as_dict(&Group::declined), "The reason of each rule that was tried before.")
      .def_ro("bytes_read", &Group::bytes_read)
      .def_ro("bytes_written", &Group::bytes_written)
      .def_ro("operations", &Group::operations, "None if their number depends on the data.")
      .def_ro("is_exact", &Group::is_exact, "If not, `operations` is an upper bound.")
      .def_ro("kernels", &Group::kernels);
  explanation.def_ro("function", &Explanation::function)
      .def_ro("target", &Explanation::target)
      .def_ro("assumptions", &Explanation::assumptions, "What holds in the calls that run these kernels.")
      .def_prop_ro("workspaces", as_dict(&Explanation::workspaces), "The bytes of each temporary in global memory.")
      .def_ro("groups", &Explanation::groups)
      .def("__repr__", [](const Explanation& self) { return to_string(self); });
}

nb::object explain(const runtime::Module& module, const std::string& function, const nb::kwargs& sizes) {
  if (!module.recipes.contains(function)) {
    throw ArgumentError("`{}` comes from a library, which does not say how it was compiled", function)
        .help("call `explain` on the executable that was exported");
  }
  std::map<std::string, int64_t> values;
  for (const auto [name, value] : sizes) {
    const auto key = nb::cast<std::string>(name);
    if (!PyIndex_Check(value.ptr()) || !nb::try_cast(value, values[key]))
      throw ArgumentError("`{}` must be an integer of at most 64 bits, not {}", key, nb::repr(value).c_str());
  }
  Explanation explanation;
  {
    const nb::gil_scoped_release released;
    explanation = treadle::explain(*module.recipes.at(function), values);
  }
  return nb::cast(std::move(explanation));
}

}  // namespace treadle::python
