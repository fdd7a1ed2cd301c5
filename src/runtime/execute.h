#pragma once

#include <span>

#include "runtime/device.h"
#include "runtime/kernel.h"
#include "runtime/plan.h"

namespace treadle::runtime {

/// Carries out a plan. `frame` has the plan's number of slots, with the signature's filled in.
void execute(const Plan& plan, const Kernels& kernels, std::span<uint64_t> frame, Device device, Stream stream);

}  // namespace treadle::runtime
