#pragma once

#include <nanobind/nanobind.h>

namespace treadle::runtime {
struct Module;
}

namespace treadle::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_executable(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_values(nb::module_& module);
void bind_tile_layout(nb::module_& module);
void bind_expressions(nb::module_& module);
void bind_nodes(nb::module_& module);
void bind_te(nb::module_& module);
void bind_te_schedule(nb::module_& module);
void bind_schedule(nb::module_& module);
void bind_stages(nb::module_& module);
void bind_layouts(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_simulator(nb::module_& module);
void bind_compile(nb::module_& module);
void bind_tuning(nb::module_& module);

/// A `treadle.Executable` that runs the module.
nb::object make_executable(runtime::Module module);

}  // namespace treadle::python
