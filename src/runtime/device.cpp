#include "runtime/device.h"

#include "runtime/backend.h"
#include "support/error.h"

namespace treadle::runtime {

std::string to_string(Device::Kind kind) {
  switch (kind) {
    case Device::Kind::cpu: return "cpu";
    case Device::Kind::cuda: return "cuda";
  }
  return fmt::format("<DLPack device type {}>", static_cast<int>(kind));
}

std::string to_string(Device device) { return fmt::format("{}:{}", device.kind, device.id); }

const Backend* find_backend(Device::Kind kind) {
  switch (kind) {
    case Device::Kind::cpu: return &cpu_backend();
    case Device::Kind::cuda: return &cuda_backend();
  }
  return nullptr;
}

const Backend& backend_of(Device device) {
  const Backend* const backend = find_backend(device.kind);
  if (!backend) throw DeviceError("treadle cannot use the device {}", device).help("use a cpu or cuda device");
  return *backend;
}

}  // namespace treadle::runtime
