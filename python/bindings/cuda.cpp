// Where NVRTC is.

#include <nanobind/stl/string.h>

#include "bindings.h"
#include "codegen/cuda/nvrtc.h"

namespace treadle::python {

void bind_cuda(nb::module_& module) {
  module.def("has_nvrtc", has_nvrtc);
  module.def("add_nvrtc_folder", add_nvrtc_folder, nb::arg("folder"));
}

}  // namespace treadle::python
