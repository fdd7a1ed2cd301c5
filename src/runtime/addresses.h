// Addresses for memory that has none.
//
// The runtime does arithmetic on tensors' addresses, for views, overlap and alignment. An OpenCL or Vulkan buffer is
// only a handle, so each gets a made-up range of addresses, in a part of the address space that no process can use.

#pragma once

#include <cstdint>
#include <optional>

namespace treadle::runtime {

/// What a made-up address stands for.
struct BufferPlace {
  void* buffer = nullptr;  ///< as it was given to `make_up_address`
  int64_t offset = 0;      ///< in bytes
  int64_t bytes = 0;       ///< of the whole buffer
};

/// The start of a new range, which is a multiple of 4096. All of these functions may be called from any thread.
void* make_up_address(void* buffer, int64_t bytes);
/// Gives up the range that begins at `start`, and returns its buffer.
BufferPlace forget_address(const void* start) noexcept;

/// Empty unless the address is in a range or just past one. So it is for the CPU's memory.
std::optional<BufferPlace> find_buffer(const void* address);

}  // namespace treadle::runtime
