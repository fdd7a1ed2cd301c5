// The part of the CUDA driver API that we use. It is declared here and loaded on first use, so that building needs no
// toolkit and importing needs no driver. The numbers are those of cuda.h.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/device.h"

namespace treadle::runtime::cuda {

using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using ReadyGraph = struct OpaqueReadyGraph*;
using MemoryPool = struct OpaqueMemoryPool*;

enum class Result : int32_t { success = 0, out_of_memory = 2, no_binary_for_gpu = 209, too_many_cooperating = 720 };

enum class DeviceAttribute : int32_t {
  max_threads_per_block = 1,
  max_block_x = 2,
  max_block_y = 3,
  max_block_z = 4,
  max_grid_x = 5,
  max_grid_y = 6,
  max_grid_z = 7,
  warp_size = 10,
  processors = 16,
  l2_cache_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  max_shared_bytes = 97,
};

enum class FunctionAttribute : int32_t {
  max_threads_per_block = 0,
  static_shared_bytes = 1,
  max_dynamic_shared_bytes = 8
};
enum class PoolAttribute : int32_t { release_threshold = 4 };
enum class CaptureMode : int32_t { relaxed = 2 };
enum class EventFlags : uint32_t { timed = 0, untimed = 2 };

enum class TensorMapType : int32_t {
  uint8 = 0,
  uint16 = 1,
  uint32 = 2,
  uint64 = 4,
  float16 = 6,
  float32 = 7,
  float64 = 8,
  bfloat16 = 9
};

struct alignas(64) EncodedTensorMap {
  uint64_t opaque[16];
};

struct PoolProperties {
  int32_t allocation_type = 1;  // pinned
  int32_t handle_types = 0;
  int32_t location_type = 1;  // a device
  int32_t device = 0;
  uint64_t reserved[9] = {};
};

/// Device addresses are 64-bit integers in cuda.h, which are passed as pointers are.
struct Driver {
  Result (*init)(unsigned flags);
  Result (*error_name)(Result result, const char** name);
  Result (*error_string)(Result result, const char** text);

  Result (*device_count)(int* count);
  Result (*device_get)(int* device, int ordinal);
  Result (*device_name)(char* name, int room, int device);
  Result (*device_attribute)(int* value, DeviceAttribute attribute, int device);

  Result (*retain_primary_context)(Context* context, int device);
  Result (*current_context)(Context* context);
  Result (*push_context)(Context context);
  Result (*pop_context)(Context* context);
  Result (*synchronize_context)();
  Result (*exchange_capture_mode)(CaptureMode* mode);

  Result (*load_module)(Module* module, const void* image);
  Result (*module_function)(Function* function, Module module, const char* name);
  Result (*function_attribute)(int* value, FunctionAttribute attribute, Function function);
  Result (*set_function_attribute)(Function function, FunctionAttribute attribute, int value);
  Result (*launch)(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream stream, void** arguments,
                   void** extra);
  Result (*launch_cooperative)(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream stream,
                               void** arguments);
  Result (*encode_tensor_map)(EncodedTensorMap* map, TensorMapType type, uint32_t rank, void* address,
                              const uint64_t* extents, const uint64_t* byte_strides, const uint32_t* box,
                              const uint32_t* steps, int32_t interleave, int32_t swizzle, int32_t l2_promotion,
                              int32_t fill);

  Result (*allocate)(void** memory, size_t bytes);
  Result (*free)(void* memory);
  Result (*create_pool)(MemoryPool* pool, const PoolProperties* properties);
  Result (*set_pool_attribute)(MemoryPool pool, PoolAttribute attribute, void* value);
  Result (*allocate_async)(void** memory, size_t bytes, MemoryPool pool, Stream stream);
  Result (*free_async)(void* memory, Stream stream);
  Result (*copy)(void* to, const void* from, size_t bytes);

  Result (*create_event)(Event* event, EventFlags flags);
  Result (*destroy_event)(Event event);
  Result (*record_event)(Event event, Stream stream);
  Result (*synchronize_event)(Event event);
  Result (*elapsed_milliseconds)(float* milliseconds, Event start, Event end);
  Result (*stream_wait_event)(Stream stream, Event event, unsigned flags);

  Result (*create_stream)(Stream* stream, unsigned flags);
  Result (*destroy_stream)(Stream stream);
  Result (*begin_capture)(Stream stream, CaptureMode mode);
  Result (*end_capture)(Stream stream, Graph* graph);
  Result (*destroy_graph)(Graph graph);
  Result (*instantiate_graph)(ReadyGraph* ready, Graph graph, uint64_t flags);
  Result (*launch_graph)(ReadyGraph ready, Stream stream);
  Result (*destroy_ready_graph)(ReadyGraph ready);
};

/// Throws DeviceError if there is no working driver.
const Driver& driver();

/// 0 if there is no working driver.
int device_count();

/// Empty if there is no driver or no such device. It creates no context.
std::optional<GpuProperties> device_properties(int id);

/// The driver's own words for a result.
std::string to_string(Result result);

/// Throws DeviceError, saying that we could not do `action`, unless `result` is success.
void check(Result result, std::string_view action);

/// Makes a device's primary context, the one that PyTorch uses, current on this thread until the scope ends.
/// Throws DeviceError if there is no such device.
class DeviceScope {
 public:
  explicit DeviceScope(int id);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  const Driver* pushed_by_ = nullptr;  ///< null if the context was current already
};

/// Allows calls that would otherwise spoil a graph which this or another thread is capturing, such as allocations.
class OutsideCaptureScope {
 public:
  OutsideCaptureScope() { driver_.exchange_capture_mode(&mode_); }
  ~OutsideCaptureScope() { driver_.exchange_capture_mode(&mode_); }
  OutsideCaptureScope(const OutsideCaptureScope&) = delete;
  OutsideCaptureScope& operator=(const OutsideCaptureScope&) = delete;

 private:
  const Driver& driver_ = driver();
  CaptureMode mode_ = CaptureMode::relaxed;
};

}  // namespace treadle::runtime::cuda
