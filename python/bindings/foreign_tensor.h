// Reads the tensors of other libraries, without copying them and without linking to those libraries.

#pragma once

#include <memory>
#include <optional>

#include "bindings.h"
#include "runtime/argument.h"
#include "runtime/dlpack.h"

namespace treadle::python {

/// The types that NumPy gets from `ml_dtypes`, which has the same names for them.
inline constexpr DataType kMlTypes[] = {kBFloat16, kFloat8E4M3, kFloat8E5M2};

/// Fills `view` if the object is a treadle tensor, a NumPy array, or of a type with DLPack's table of C functions. For
/// a compact tensor of a known type it runs no Python code. The view lasts while the object is left unchanged. `table`
/// is set to the type's, if it has one.
bool peek_tensor(nb::handle object, runtime::TensorView& view, const runtime::dlpack::ExchangeTable*& table);

struct BorrowedTensor {
  runtime::TensorView view;
  int lanes = 1;  ///< above 1, they are the view's last axis
  std::shared_ptr<const void> owner;
};

/// Takes a share in a tensor of any library, or in a DLPack capsule. Work on `current_stream` will follow the work that
/// its library has queued. Empty if the object is no tensor.
std::optional<BorrowedTensor> borrow_tensor(nb::handle object);

/// Where work for the device goes: the current stream of the library that has `table`, or else PyTorch's if the program
/// is using it on a GPU, or else the default stream.
runtime::Stream current_stream(runtime::Device device, const runtime::dlpack::ExchangeTable* table = nullptr);

/// The names of DLPack's capsules, before and after a consumer has taken the tensor.
template <class Managed>
struct CapsuleNames;
template <>
struct CapsuleNames<runtime::dlpack::LegacyTensor> {
  static constexpr const char* kFresh = "dltensor";
  static constexpr const char* kUsed = "used_dltensor";
};
template <>
struct CapsuleNames<runtime::dlpack::VersionedTensor> {
  static constexpr const char* kFresh = "dltensor_versioned";
  static constexpr const char* kUsed = "used_dltensor_versioned";
};

/// How `__dlpack__` names CUDA's default stream, since 0 would be ambiguous.
inline constexpr intptr_t kDefaultStreamNumber = 1;

}  // namespace treadle::python
