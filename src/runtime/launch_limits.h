#pragma once

#include "runtime/device.h"
#include "runtime/kernel.h"

namespace treadle::runtime {

/// Throws DeviceError, with the request and the limit, unless the GPU can make this launch of the named kernel.
void check_launch_limits(const std::string& kernel, const LaunchConfig& config, const GpuProperties& gpu,
                         int max_threads, int64_t static_shared_bytes);

/// The end of a message that there is no room for `bytes`: the device's limit for one buffer, if that is why.
std::string buffer_limit_text(Device device, int64_t bytes);

}  // namespace treadle::runtime
