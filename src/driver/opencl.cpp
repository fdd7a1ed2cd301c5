// From lowered kernels to an OpenCL program. The device's driver compiles the source when it is first launched.

#include "codegen/opencl/emit.h"
#include "driver/gpus.h"

namespace treadle {

runtime::Program generate_opencl(const std::vector<Function>& kernels, const Target& target,
                                 const CompileOptions& /*options*/) {
  const runtime::OpenClSource source = emit_opencl(kernels, target);
  return {.source = source.text, .code = source};
}

}  // namespace treadle
