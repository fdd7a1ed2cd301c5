#pragma once

#include <array>
#include <cstdint>

namespace treadle {

/// A GPU's limits and features, as a device reports them and as a target takes them for granted.
/// The defaults are those of an NVIDIA GPU under CUDA.
struct GpuAbilities {
  int processors = 108;
  /// The threads of a warp, subgroup or SIMD group. 1 if that is not known. Without shuffles it is only a hint.
  int warp_size = 32;
  int max_threads_per_block = 1024;
  std::array<int64_t, 3> max_block = {1024, 1024, 64};
  std::array<int64_t, 3> max_grid = {2147483647, 65535, 65535};
  /// Of one block, static and dynamic together.
  int64_t max_shared_bytes = 49152;
  /// Of one tensor or temporary.
  int64_t max_buffer_bytes = INT64_MAX;
  /// That one kernel may use.
  int max_buffers = INT32_MAX;

  /// Whether each run of `warp_size` threads, in the order of their indices, can exchange values.
  bool has_shuffles = true;

  // Arithmetic
  bool has_float16 = true;
  bool has_float64 = true;
  bool has_int8 = true;
  bool has_int16 = true;
  bool has_int64 = true;

  // Loads and stores of narrow elements, whether or not it can compute with them
  bool has_8bit_storage = true;
  bool has_16bit_storage = true;

  // Atomics, beyond those on 32-bit integers
  bool has_int64_atomics = true;
  bool has_float32_atomics = true;
  bool has_float64_atomics = true;

  /// How many neighbouring threads a shuffle reaches. With 1, threads exchange values only through shared memory.
  int shuffle_width() const { return has_shuffles ? warp_size : 1; }
};

}  // namespace treadle
