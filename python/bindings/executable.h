// What the dispatcher of jitted functions needs of an executable.

#pragma once

#include "bindings.h"
#include "runtime/function.h"

namespace treadle::python {

struct CheckedCall {
  std::shared_ptr<const runtime::Function> function;
  std::vector<uint64_t> frame;
  runtime::Device device;
};

/// Checks a call of the entry function, and runs nothing.
CheckedCall check_call(nb::handle executable, const nb::tuple& positional);

/// Keeps the GIL for a brief call: with other threads running, getting it back can take milliseconds.
inline void run_call(runtime::Call& call, runtime::Stream stream) {
  if (call.is_brief()) return call.run(stream);
  const nb::gil_scoped_release unlocked;
  call.run(stream);
}

/// Sets Python's error from the exception being handled, by throwing it again where nanobind will translate it.
void raise_in_python() noexcept;

}  // namespace treadle::python
