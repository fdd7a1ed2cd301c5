// Loading and calling compiled functions from C++17. It needs only the runtime library.

#pragma once

#include <treadle/runtime.h>

#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace treadle::api {

/// What every failure throws.
class TREADLE_API Error : public std::runtime_error {
 public:
  Error(TreadleStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  TreadleStatus status() const { return status_; }

 private:
  TreadleStatus status_;
};

namespace detail {

inline void check(TreadleStatus status) {
  if (status != TREADLE_OK) throw Error(status, treadle_last_error());
}

}  // namespace detail

constexpr DLDevice cpu() { return {kDLCPU, 0}; }
constexpr DLDevice cuda(int index = 0) { return {kDLCUDA, index}; }
constexpr DLDevice opencl(int index = 0) { return {kDLOpenCL, index}; }
constexpr DLDevice vulkan(int index = 0) { return {kDLVulkan, index}; }

template <class T>
constexpr DLDataType dtype_of() {
  static_assert(std::is_arithmetic_v<T>, "for a type that C++ lacks, such as float16, fill in a DLTensor");
  constexpr int kBool = 6;  // which DLPack's older headers lack
  const int integer = std::is_same_v<std::remove_cv_t<T>, bool> ? kBool : std::is_signed_v<T> ? kDLInt : kDLUInt;
  return {static_cast<uint8_t>(std::is_floating_point_v<T> ? int{kDLFloat} : integer), sizeof(T) * 8, 1};
}

/// A compact tensor on a device. Copies of it share its memory.
class Array {
 public:
  /// Allocates, and leaves the elements unwritten.
  Array(const std::vector<int64_t>& shape, DLDataType dtype, DLDevice device = cpu()) {
    DLTensor* tensor = nullptr;
    detail::check(treadle_empty(static_cast<int32_t>(shape.size()), shape.data(), dtype, device, &tensor));
    tensor_.reset(tensor, treadle_free);
  }

  /// Borrows memory of the CPU's or of CUDA's.
  template <class T>
  Array(T* data, std::vector<int64_t> shape, DLDevice device = cpu()) {
    const auto both = std::make_shared<std::pair<DLTensor, std::vector<int64_t>>>(DLTensor(), std::move(shape));
    auto& [tensor, axes] = *both;
    void* const memory = const_cast<std::remove_const_t<T>*>(data);
    tensor = {memory, device, static_cast<int32_t>(axes.size()), dtype_of<T>(), axes.data(), nullptr, 0};
    tensor_ = {both, &tensor};
  }

  const DLTensor& dlpack() const { return *tensor_; }
  std::vector<int64_t> shape() const { return {tensor_->shape, tensor_->shape + tensor_->ndim}; }

  /// Waits for the work of both devices.
  void copy_from(const Array& source) const { detail::check(treadle_copy(tensor_.get(), source.tensor_.get())); }

  Array copy_to(DLDevice device) const {
    Array copy(shape(), tensor_->dtype, device);
    copy.copy_from(*this);
    return copy;
  }

 private:
  std::shared_ptr<DLTensor> tensor_;
};

/// Compiled functions. Calling it runs the entry function. Copies share the code, and any thread may call them.
class Executable {
 public:
  /// Takes the library over.
  explicit Executable(TreadleLibrary* library) : library_(library, treadle_unload) {}

  /// The same functions, with the named one as the entry.
  Executable operator[](std::string name) const {
    Executable chosen = *this;
    chosen.entry_ = std::move(name);
    return chosen;
  }

  /// The same, with calls queued on a `cudaStream_t`.
  Executable on(void* stream) const {
    Executable chosen = *this;
    chosen.stream_ = stream;
    return chosen;
  }

  /// Takes an `Array`, a `DLTensor` or a number for each parameter, outputs included.
  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    const std::array<TreadleArgument, sizeof...(Arguments)> list{argument(arguments)...};
    detail::check(treadle_call(library(), entry(), list.data(), list.size(), stream_));
  }

  /// For the C interface, and so for the functions in an exported header.
  const TreadleLibrary* library() const { return library_.get(); }
  /// Null unless one has been chosen.
  const char* entry() const { return entry_.empty() ? nullptr : entry_.c_str(); }

 private:
  static TreadleArgument argument(const Array& array) { return treadle_tensor(&array.dlpack()); }
  static TreadleArgument argument(const DLTensor& tensor) { return treadle_tensor(&tensor); }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  static TreadleArgument argument(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      return treadle_float(number);
    } else if constexpr (std::is_signed_v<T>) {
      return treadle_int(number);
    } else {
      return treadle_uint(number);
    }
  }

  std::shared_ptr<TreadleLibrary> library_;
  std::string entry_;
  void* stream_ = nullptr;
};

/// Loads what `export_library` wrote. It holds machine code, so load only a file that you trust.
inline Executable load_module(const std::string& path) {
  TreadleLibrary* library = nullptr;
  detail::check(treadle_load(path.c_str(), &library));
  return Executable(library);
}

}  // namespace treadle::api
