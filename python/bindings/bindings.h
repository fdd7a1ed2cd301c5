#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);

}  // namespace treadle::python
