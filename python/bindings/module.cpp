// The extension module `treadle._core`. Each layer of the C++ API is bound in a file of its own.

#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace treadle::python;
  nb::set_leak_warnings(false);  // other packages keep the globals of `__main__` alive at exit, and our objects in them
  bind_errors(module);
  bind_tensors(module);
  bind_executable(module);
  bind_dispatcher(module);
  bind_values(module);
  bind_tile_layout(module);
  bind_expressions(module);
  bind_nodes(module);
  bind_transforms(module);
  bind_te(module);
  bind_te_schedule(module);
  bind_schedule(module);
  bind_layouts(module);
  bind_stages(module);
  bind_cuda(module);
  bind_simulator(module);
  bind_compile(module);
  bind_tuning(module);
}
