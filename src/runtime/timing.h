#pragma once

#include <deque>
#include <vector>

#include "runtime/function.h"

namespace treadle::runtime {

struct TimingOptions {
  int64_t number = 10;       ///< runs in one measurement
  int64_t repeat = 1;        ///< measurements
  double min_repeat_ms = 0;  ///< `number` grows until a measurement takes this long
};

/// The seconds for one run in each measurement, by the device's clock and after one run to warm up.
std::vector<double> time_call(Call& call, Stream stream, const TimingOptions& options);

/// The mean seconds of a call, in each of `repeat` runs through them all. Where the device can replay work, the time
/// that the host takes to launch it does not count. The calls must be on one device, and one must have run before.
std::vector<double> time_calls(std::deque<Call>& calls, int repeat);

}  // namespace treadle::runtime
