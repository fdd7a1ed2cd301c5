// include/treadle/runtime.h

#include <bit>

#include "api/c/library.h"
#include "runtime/addresses.h"
#include "runtime/backend.h"
#include "runtime/bind_arguments.h"
#include "runtime/dlpack.h"
#include "runtime/stored/format.h"
#include "support/error.h"

namespace treadle {
namespace {

namespace dlpack = runtime::dlpack;

thread_local char last_error[4096];  // so that keeping a message cannot fail

TreadleStatus guarded(const auto& work) noexcept {
  try {
    work();
    return TREADLE_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (!pointer) throw ArgumentError("{} is NULL", name);
  return pointer;
}

std::span<const int64_t> shape_of(int32_t rank, const int64_t* extents) {
  if (rank < 0) throw ArgumentError("the tensor's `ndim` is {}", rank);
  const std::span shape(rank == 0 ? extents : required(extents, "the tensor's `shape`"), rank);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    throw ArgumentError("the tensor's shape is {}, but no extent may be negative", runtime::tuple_text(shape));
  }
  return shape;
}

DataType type_of(DLDataType type) {
  if (type.lanes != 1) {
    throw ArgumentError("the tensor's type has {} lanes", type.lanes).help("give it 1; lanes are the last axis");
  }
  return dlpack::element_type(std::bit_cast<dlpack::Type>(type));
}

runtime::Device device_of(DLDevice device) { return dlpack::owner_of(std::bit_cast<runtime::Device>(device)); }

/// Another library's OpenCL or Vulkan tensor has a handle for its `data`, which is not to be taken for an address.
void require_our_buffer(const runtime::TensorView& view) {
  const std::optional<runtime::BufferPlace> place = runtime::find_buffer(view.first());
  if (!place) throw ArgumentError("the tensor is on {}, but its memory is not from `treadle_empty`", view.device);
  // In elements from the first, and as reals, which cannot overflow.
  double lowest = 0;
  double highest = 0;
  double compact_stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    const auto extent = static_cast<double>(view.shape[axis]);
    const double reach = (extent - 1) * (view.strides ? static_cast<double>(view.strides[axis]) : compact_stride);
    (reach < 0 ? lowest : highest) += reach;
    compact_stride *= extent;
  }
  const double bytes = view.type.bytes();
  if (-lowest * bytes > static_cast<double>(place->offset) ||
      (highest + 1) * bytes > static_cast<double>(place->bytes - place->offset)) {
    throw ArgumentError("the tensor of shape {} reaches outside the {} bytes that `treadle_empty` gave",
                        runtime::tuple_text(view.shape), place->bytes);
  }
}

/// Unlike `dlpack::view_of`, this takes OpenCL and Vulkan memory, as it can be from `treadle_empty`.
runtime::TensorView view_of(const DLTensor* given) {
  const DLTensor& tensor = *required(given, "the tensor");
  const runtime::TensorView view{.data = tensor.data,
                                 .byte_offset = tensor.byte_offset,
                                 .device = device_of(tensor.device),
                                 .type = type_of(tensor.dtype),
                                 .shape = shape_of(tensor.ndim, tensor.shape),
                                 .strides = tensor.strides};
  using enum runtime::Device::Kind;
  if ((view.device.kind == opencl || view.device.kind == vulkan) && !view.is_empty()) require_our_buffer(view);
  return view;
}

runtime::Argument value_of(const TreadleArgument& argument) {
  switch (argument.kind) {
    case TREADLE_TENSOR: return view_of(argument.value.tensor);
    case TREADLE_INT: return argument.value.signed_integer;
    case TREADLE_UINT: return argument.value.unsigned_integer;
    case TREADLE_FLOAT: return argument.value.real;
    default: throw ArgumentError("its `kind` is {}, which is none of treadle's", argument.kind);
  }
}

void call(const runtime::Function& function, const TreadleArgument* arguments, size_t count, void* stream) {
  runtime::check_argument_count(function.signature(), count);
  runtime::SmallBuffer<runtime::Argument, 32> values(count);
  for (size_t i = 0; i < count; ++i) {
    try {
      std::construct_at(&values[i], value_of(required(arguments, "the array")[i]));
    } catch (const Error& error) {
      throw ArgumentError("{}: {}", runtime::describe_argument(function.signature(), i), error.what());
    }
  }
  function(values.span(), stream);
}

TreadleStatus load(TreadleLibrary** library, const auto& read) {
  return guarded([&] {
    *required(library, "the place for the library") = nullptr;
    *library = new TreadleLibrary{read()};
  });
}

struct OwnedTensor : DLTensor {
  runtime::Tensor owner;
};

}  // namespace

TreadleStatus record_failure() noexcept {
  const auto record = [](std::string_view text, TreadleStatus status) {
    last_error[text.copy(last_error, sizeof(last_error) - 1)] = 0;
    return status;
  };
  try {
    throw;
  } catch (const ArgumentError& error) {
    return record(error.what(), TREADLE_ARGUMENT_ERROR);
  } catch (const DeviceError& error) {
    return record(error.what(), TREADLE_DEVICE_ERROR);
  } catch (const ProgramError& error) {
    return record(error.what(), TREADLE_PROGRAM_ERROR);
  } catch (const ScheduleError& error) {
    return record(error.what(), TREADLE_SCHEDULE_ERROR);
  } catch (const std::bad_alloc&) {
    return record("the process is out of memory", TREADLE_DEVICE_ERROR);
  } catch (const std::exception& error) {
    return record(error.what(), TREADLE_INTERNAL_ERROR);
  } catch (...) {
    return record("an exception of an unknown kind was thrown", TREADLE_INTERNAL_ERROR);
  }
}

}  // namespace treadle

using namespace treadle;

const runtime::Function& TreadleLibrary::function(const char* name) const {
  const std::string_view wanted = name ? name : std::string_view(module.entry);
  for (const auto& one : module.functions) {
    if (one->signature().name == wanted) return *one;
  }
  std::vector<std::string> names;
  for (const auto& one : module.functions) names.push_back(one->signature().name);
  throw ArgumentError("there is no {}", name ? fmt::format("function named `{}`", name) : "entry function")
      .help("the functions are: {}", join(names));
}

const char* treadle_last_error() { return last_error; }

TreadleStatus treadle_load(const char* path, TreadleLibrary** library) {
  return load(library, [&] { return runtime::stored::load_library(required(path, "the path")); });
}

TreadleStatus treadle_load_bytes(const void* bytes, size_t count, TreadleLibrary** library) {
  return load(library, [&] {
    return runtime::stored::read_library({static_cast<const char*>(required(bytes, "`bytes`")), count}, "the data");
  });
}

void treadle_unload(TreadleLibrary* library) { delete library; }

TreadleStatus treadle_call(const TreadleLibrary* library, const char* function, const TreadleArgument* arguments,
                           size_t count, void* stream) {
  return guarded([&] { call(required(library, "the library")->function(function), arguments, count, stream); });
}

TreadleStatus treadle_empty(int32_t ndim, const int64_t* shape, DLDataType dtype, DLDevice device, DLTensor** tensor) {
  return guarded([&] {
    *required(tensor, "the place for the tensor") = nullptr;
    const std::span extents = shape_of(ndim, shape);
    auto* const made =
        new OwnedTensor{{.device = device, .ndim = ndim, .dtype = dtype},
                        {{extents.begin(), extents.end()}, type_of(dtype), std::bit_cast<runtime::Device>(device)}};
    made->data = made->owner.view().data;
    made->shape = const_cast<int64_t*>(made->owner.shape().data());
    *tensor = made;
  });
}

void treadle_free(DLTensor* tensor) { delete static_cast<OwnedTensor*>(tensor); }

TreadleStatus treadle_copy(const DLTensor* to, const DLTensor* from) {
  return guarded([&] {
    const std::array views{view_of(to), view_of(from)};
    for (const runtime::TensorView& view : views) {
      if (!view.is_empty()) required(view.data, "the tensor's `data`");
    }
    runtime::copy_elements(views[0], views[1]);
  });
}

TreadleStatus treadle_synchronize(DLDevice device) {
  return guarded([&] { runtime::backend_of(device_of(device)).synchronize(device.device_id); });
}
