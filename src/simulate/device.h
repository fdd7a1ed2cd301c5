// The simulated GPU as a device. Its memory is the host's, with a note of which bytes have been written.

#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>

#include "runtime/backend.h"
#include "simulate/flaw.h"

namespace treadle::simulate {

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

/// Zeros that take up no room until they are touched.
using LazyZeros = std::unique_ptr<void, Free>;

struct Allocation {
  LazyZeros room;
  std::byte* start;
  int64_t bytes;
  Content* contents;  ///< for each byte
  bool is_workspace;
  FlawedBytes flaws;
  std::atomic<bool> is_filled = false;  ///< all of it has been written, whatever `contents` says
};

/// The allocation that `address` is in or just past, or null.
std::shared_ptr<Allocation> find_allocation(const void* address);

/// An H100 SXM.
const runtime::GpuProperties& gpu_properties();

/// One device of a kind, which says that it is `gpu`. The backends share one memory.
std::unique_ptr<const runtime::Backend> make_backend(runtime::Device::Kind kind, runtime::GpuProperties gpu);

}  // namespace treadle::simulate
