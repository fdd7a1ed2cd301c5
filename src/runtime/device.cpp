#include "runtime/device.h"

#include <algorithm>
#include <atomic>

#include "runtime/backend.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

struct StandIn {
  std::atomic<const Backend*> simulator = nullptr;  // stays, for the tensors that outlive a simulation
  std::atomic<bool> is_in_place = false;
};

/// Null for a kind that is never simulated.
StandIn* stand_in_for(Device::Kind kind) {
  static StandIn stand_ins[std::size(Device::kGpuKinds)];
  const auto* const found = std::ranges::find(Device::kGpuKinds, kind);
  return found == std::end(Device::kGpuKinds) ? nullptr : &stand_ins[found - Device::kGpuKinds];
}

/// For a kind of GPU that can be named and compiled for, but not driven.
class NoBackend final : public Backend {
 public:
  NoBackend(Device::Kind kind, const char* remedy) : kind_(kind), remedy_(remedy) {}

  bool has_device(int /*id*/) const override { return false; }
  void* allocate(int id, int64_t /*bytes*/) const override { refuse(id); }
  void release(int /*id*/, void* /*memory*/) const noexcept override {}
  void* take_workspace(int id, int64_t /*bytes*/, Stream /*stream*/) const override { refuse(id); }
  void return_workspace(int /*id*/, void* /*memory*/, Stream /*stream*/) const noexcept override {}
  void copy(int id, void* /*to*/, const void* /*from*/, int64_t /*bytes*/) const override { refuse(id); }
  void synchronize(int id) const override { refuse(id); }
  void order_streams(int id, Stream /*working*/, Stream /*waiting*/) const override { refuse(id); }
  double time(int id, Stream /*stream*/, FunctionRef<void()> /*work*/) const override { refuse(id); }

 private:
  [[noreturn]] void refuse(int id) const {
    throw DeviceError("treadle cannot drive the device {}", Device{kind_, id}).help("{}", remedy_);
  }

  Device::Kind kind_;
  const char* remedy_;
};

template <Device::Kind kind>
const Backend& no_backend() {
  static const auto* const backend = new NoBackend(
      kind, "launch the source from an application (see `describe_launches`), or set TREADLE_SIMULATE=metal");
  return *backend;
}

}  // namespace

void set_simulator(Device::Kind kind, const Backend& simulator, bool is_in_place) {
  StandIn* const stand_in = stand_in_for(kind);
  ensure(stand_in != nullptr, "only GPUs are simulated");
  stand_in->simulator = &simulator;
  stand_in->is_in_place = is_in_place;
}

Device in_use(Device named) {
  const StandIn* const stand_in = stand_in_for(named.kind);
  if (!stand_in || !stand_in->is_in_place) return named;
  return {static_cast<Device::Kind>(static_cast<int32_t>(named.kind) | Device::kSimulatedBit), named.id};
}

std::string to_string(Device::Kind kind) {
  switch (kind) {
    case Device::Kind::cpu: return "cpu";
    case Device::Kind::cuda: return "cuda";
    case Device::Kind::opencl: return "opencl";
    case Device::Kind::vulkan: return "vulkan";
    case Device::Kind::metal: return "metal";
  }
  return fmt::format("<DLPack device type {}>", static_cast<int>(kind));
}

std::string to_string(Device device) {
  return fmt::format("{}:{}{}", device.real().kind, device.id, device.is_simulated() ? " (simulated)" : "");
}

const Backend* find_backend(Device::Kind kind) {
  switch (kind) {
    case Device::Kind::cpu: return &cpu_backend();
    case Device::Kind::cuda: return &cuda_backend();
    case Device::Kind::opencl: return &opencl_backend();
    case Device::Kind::vulkan: return &vulkan_backend();
    case Device::Kind::metal: return &no_backend<Device::Kind::metal>();
  }
  const StandIn* const stand_in = stand_in_for(Device{kind}.real().kind);
  return stand_in ? stand_in->simulator.load() : nullptr;
}

const Backend& backend_of(Device device) {
  const Backend* const backend = find_backend(device.kind);
  if (!backend)
    throw DeviceError("treadle cannot use the device {}", device).help("use a cpu, cuda, opencl or vulkan device");
  return *backend;
}

}  // namespace treadle::runtime
