// NVRTC: where it is, and a direct way to it.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "codegen/cuda/nvrtc.h"

namespace treadle::python {
namespace {

nb::bytes compile_to_bytes(const std::string& source, const std::string& arch, bool gives_ptx,
                           const std::vector<std::string>& options) {
  const std::string image = [&] {
    const nb::gil_scoped_release released;
    return compile_with_nvrtc(source, arch, gives_ptx ? ImageKind::ptx : ImageKind::cubin, options);
  }();
  return nb::bytes(image.data(), image.size());
}

}  // namespace

void bind_cuda(nb::module_& module) {
  using namespace nb::literals;
  module.def("compile_with_nvrtc", compile_to_bytes, "source"_a, "arch"_a, "gives_ptx"_a, "options"_a);
  module.def("has_nvrtc", has_nvrtc);
  module.def("nvrtc_version", nvrtc_version);
  module.def("add_nvrtc_folder", add_nvrtc_folder, "folder"_a);
}

}  // namespace treadle::python
