// The simulator runs lowered GPU kernels on the CPU, and throws KernelFault where one does what has no defined result.
// docs/simulator.md says what it finds; machine.h and history.h say how.

#pragma once

#include "ir/function.h"
#include "runtime/device.h"
#include "runtime/kernel.h"

namespace treadle::simulate {

/// The kernels are those that the emitters get. They take tensors on the device of simulate/device.h, and cost nothing
/// until their first launch. If `obstacle` is not empty, it says why the GPU would run other code, and a launch fails.
/// So does one beyond the limits of `gpu`.
runtime::Kernels make_kernels(const std::vector<Function>& kernels, const std::string& obstacle,
                              const runtime::GpuProperties& gpu);

/// Called now and then during a launch, which it may end by throwing.
using InterruptCheck = void (*)();
void set_interrupt_check(InterruptCheck check);

}  // namespace treadle::simulate
