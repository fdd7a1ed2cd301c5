#pragma once

#include <array>
#include <atomic>
#include <mutex>

namespace treadle::runtime {

/// Devices of one kind beyond this number are not seen.
inline constexpr int kMaxDevices = 64;

/// A value for each device, made at its first use there. Later uses take no lock.
template <class T>
class PerDevice {
 public:
  ~PerDevice() {
    for (const auto& value : values_) delete value.load();
  }

  /// If `make` throws, the next use tries again.
  const T& get(int id, const auto& make) {
    if (const T* const value = values_[id].load(std::memory_order_acquire)) return *value;
    const std::scoped_lock lock(making_);
    if (!values_[id].load()) values_[id] = new T(make());
    return *values_[id];
  }

 private:
  std::array<std::atomic<const T*>, kMaxDevices> values_ = {};
  std::mutex making_;
};

}  // namespace treadle::runtime
