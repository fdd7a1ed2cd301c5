#pragma once

#include "bindings.h"
#include "runtime/function.h"

namespace treadle::python {

void bind_explanation(nb::module_& module);

/// A `treadle.Explanation` of one of the module's functions.
nb::object explain(const runtime::Module& module, const std::string& function, const nb::kwargs& sizes);

}  // namespace treadle::python
