#include "runtime/timing.h"

#include <algorithm>

#include "runtime/backend.h"

namespace treadle::runtime {

std::vector<double> time_call(Call& call, Stream stream, const TimingOptions& options) {
  const Device device = call.device();
  const Backend& backend = backend_of(device);
  const double least_seconds = options.min_repeat_ms / 1e3;
  call.run(stream);

  std::vector<double> results;
  for (int64_t number = options.number; std::ssize(results) < options.repeat;) {
    const double seconds = backend.time(device.id, stream, [&] {
      for (int64_t i = 0; i < number; ++i) call.run(stream);
    });
    if (seconds >= least_seconds) {
      results.push_back(seconds / static_cast<double>(number));
    } else {
      const double growth = std::clamp(1.1 * least_seconds / seconds, 1.2, 100.0);
      number = static_cast<int64_t>(static_cast<double>(number) * growth) + 1;
    }
  }
  return results;
}

std::vector<double> time_calls(std::deque<Call>& calls, int repeat) {
  const Device device = calls.front().device();
  std::vector<double> results = backend_of(device).time_replays(device.id, repeat, [&](Stream stream) {
    for (Call& call : calls) call.run(stream);
  });
  for (double& seconds : results) seconds /= static_cast<double>(calls.size());
  return results;
}

}  // namespace treadle::runtime
