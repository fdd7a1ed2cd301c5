// The binary interface of DLPack 1.x (https://dmlc.github.io/dlpack), by which frameworks lend one another tensors.
// Distributions package a header that predates its versioned tensors and its table of C functions.

#pragma once

#include <cstdint>

#include "runtime/argument.h"

namespace treadle::runtime::dlpack {

struct Version {
  uint32_t major;
  uint32_t minor;
};

inline constexpr Version kVersion = {1, 2};

enum class TypeCode : uint8_t {
  signed_int = 0,
  unsigned_int = 1,
  ieee_float = 2,
  bfloat = 4,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e5m2 = 12
};

struct Type {
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
};

/// `DLTensor`
struct Tensor {
  void* data;
  Device device;
  int32_t rank;
  Type type;
  int64_t* shape;
  int64_t* strides;  ///< in elements; null: compact
  uint64_t byte_offset;
};

/// `DLManagedTensor`, from before version 1.0.
struct LegacyTensor {
  Tensor tensor;
  void* context;
  void (*deleter)(LegacyTensor* self);
};

/// `DLManagedTensorVersioned`
struct VersionedTensor {
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kCopied = 2;

  Version version;
  void* context;
  void (*deleter)(VersionedTensor* self);
  uint64_t flags;
  Tensor tensor;
};

/// `DLPackExchangeAPI`. Each function returns 0, or sets a Python error.
struct ExchangeTable {
  Version version;
  const ExchangeTable* older;
  void* allocate;
  void* export_owned;
  void* import_owned;
  int (*export_borrowed)(void* object, Tensor* tensor);  ///< may be null
  int (*current_stream)(Device::Kind kind, int32_t id, Stream* stream);
};

/// The type of one lane. Throws ArgumentError for a type that we do not have.
DataType element_type(Type type);
Type type_of(DataType type);

/// It ignores the type's lanes. Pinned memory counts as the CPU's, and managed memory as the GPU's.
TensorView view_of(const Tensor& tensor);
Device owner_of(Device memory);

/// Not where a buffer belongs to a context, which DLPack does not pass.
bool is_shareable(Device device);

}  // namespace treadle::runtime::dlpack
