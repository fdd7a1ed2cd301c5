// The C interface of treadle's runtime library: load an exported library, and call its functions. C99 or C++.
// Any thread may use any of it.

#ifndef TREADLE_RUNTIME_H
#define TREADLE_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

// Without DLPack's header, these stand in for it. To use a copy that is somewhere else, include that first.
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLOpenCL = 4, kDLVulkan = 7 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides;  // in elements; NULL: compact
  uint64_t byte_offset;
} DLTensor;
#endif

#define TREADLE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  TREADLE_OK = 0,
  TREADLE_ARGUMENT_ERROR = 1,  // a call does not fit, or a file is missing, damaged or too new
  TREADLE_DEVICE_ERROR = 2,    // a device, a driver, a processor's feature or memory is lacking
  TREADLE_PROGRAM_ERROR = 3,   // the program could not be compiled
  TREADLE_SCHEDULE_ERROR = 4,  // a step of a schedule was refused
  TREADLE_INTERNAL_ERROR = 5   // a bug in treadle
} TreadleStatus;

// Why this thread's last failure happened. The text lasts until its next one.
TREADLE_API const char* treadle_last_error(void);

typedef struct TreadleLibrary TreadleLibrary;

// A library holds machine code, so load only one that you trust. On failure, `*library` is NULL.
TREADLE_API TreadleStatus treadle_load(const char* path, TreadleLibrary** library);
// The same from a file's bytes, which are not needed afterwards.
TREADLE_API TreadleStatus treadle_load_bytes(const void* bytes, size_t count, TreadleLibrary** library);
// Takes NULL too. No call of the library may be in progress.
TREADLE_API void treadle_unload(TreadleLibrary* library);

// Make one with the functions below.
typedef struct {
  int32_t kind;
  union {
    const DLTensor* tensor;
    int64_t signed_integer;
    uint64_t unsigned_integer;
    double real;
  } value;
} TreadleArgument;

enum { TREADLE_TENSOR = 1, TREADLE_INT = 2, TREADLE_UINT = 3, TREADLE_FLOAT = 4 };

static inline TreadleArgument treadle_tensor(const DLTensor* tensor) {
  TreadleArgument argument = {TREADLE_TENSOR, {tensor}};
  return argument;
}

static inline TreadleArgument treadle_int(int64_t number) {
  TreadleArgument argument = {TREADLE_INT, {NULL}};
  argument.value.signed_integer = number;
  return argument;
}

static inline TreadleArgument treadle_uint(uint64_t number) {
  TreadleArgument argument = {TREADLE_UINT, {NULL}};
  argument.value.unsigned_integer = number;
  return argument;
}

static inline TreadleArgument treadle_float(double number) {
  TreadleArgument argument = {TREADLE_FLOAT, {NULL}};
  argument.value.real = number;
  return argument;
}

// For a parameter of type `handle`.
static inline TreadleArgument treadle_pointer(const void* pointer) { return treadle_uint((uintptr_t)pointer); }

// Checks the arguments, outputs included, and runs the named function, or with NULL the library's entry. A CPU function
// has finished when this returns, and a GPU function is queued. `stream` is a `cudaStream_t`, or NULL.
TREADLE_API TreadleStatus treadle_call(const TreadleLibrary* library, const char* function,
                                       const TreadleArgument* arguments, size_t count, void* stream);

// A compact tensor, with its elements unwritten. OpenCL and Vulkan functions take only memory from here.
TREADLE_API TreadleStatus treadle_empty(int32_t ndim, const int64_t* shape, DLDataType dtype, DLDevice device,
                                        DLTensor** tensor);
// Takes what `treadle_empty` gave, or NULL.
TREADLE_API void treadle_free(DLTensor* tensor);

// Between compact tensors on any devices. It waits for their work, and is complete when it returns.
TREADLE_API TreadleStatus treadle_copy(const DLTensor* to, const DLTensor* from);
// Waits for all of the device's work.
TREADLE_API TreadleStatus treadle_synchronize(DLDevice device);

#ifdef __cplusplus
}
#endif

#endif
