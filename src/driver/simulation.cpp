#include "driver/simulation.h"

#include <algorithm>
#include <sstream>

#include "simulate/device.h"
#include "support/error.h"
#include "target/target.h"

namespace treadle {
namespace {

using Kind = runtime::Device::Kind;

struct Simulated {
  Kind kind;
  const runtime::Backend* backend;  // never destroyed, as tensors may outlive static objects
};

const std::array<Simulated, 2>& simulated_kinds() {
  const auto row = [](Kind kind, const runtime::GpuProperties& gpu) {
    return Simulated{kind, simulate::make_backend(kind, gpu).release()};
  };
  // The Metal device is just what the bare target describes, so the source does not depend on whether it is there.
  static const std::array kinds{
      row(Kind::cuda, simulate::gpu_properties()),
      row(Kind::metal, {Target::parse("metal"), "Metal GPU (simulated)", simulate::gpu_properties().driver})};
  return kinds;
}

}  // namespace

std::string set_simulated(std::string_view kinds) {
  std::vector<std::string> known;
  for (const Simulated& one : simulated_kinds()) known.push_back(to_string(one.kind));
  std::vector<std::string> wanted;
  std::istringstream list{std::string(kinds)};
  for (std::string kind; std::getline(list >> std::ws, kind, ',');) {
    kind.erase(kind.find_last_not_of(" \t") + 1);
    if (!kind.empty() && std::ranges::count(known, kind) == 0) {
      throw ArgumentError("the simulator has no device for `{}`", kind).help("it simulates: {}", join(known));
    }
    wanted.push_back(kind);
  }
  std::vector<Kind> earlier;
  for (const auto& [kind, backend] : simulated_kinds()) {
    if (runtime::in_use({kind}).is_simulated()) earlier.push_back(kind);
    runtime::set_simulator(kind, *backend, std::ranges::count(wanted, to_string(kind)) != 0);
  }
  return join(earlier, ",");
}

}  // namespace treadle
