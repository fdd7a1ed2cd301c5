// Devices and tensors.

#include "runtime/tensor.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <charconv>
#include <functional>

#include "foreign_tensor.h"
#include "runtime/backend.h"
#include "runtime/bind_arguments.h"
#include "runtime/thread_pool.h"
#include "support/error.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using runtime::Device;
using runtime::GpuProperties;
using runtime::Tensor;
using runtime::TensorView;
namespace dlpack = runtime::dlpack;

// Devices

using DeviceLike = std::variant<Device, std::string>;

/// The name is a kind of device or of target, perhaps with a number or a target's options: "cuda:1", "llvm -mcpu=x".
Device parse_device(std::string_view name, int index) {
  const std::string_view kind = name.substr(0, name.find_first_of(": "));
  const auto* const gpu = std::ranges::find(Device::kGpuKinds, kind, [](Device::Kind one) { return to_string(one); });
  const bool is_gpu = gpu != std::end(Device::kGpuKinds);
  bool is_valid = is_gpu || kind == "cpu" || kind == "llvm";
  constexpr std::string_view kOption = "-from_device=";
  if (const size_t at = name.find(kOption); at != std::string_view::npos) {
    const std::string_view number = name.substr(at + kOption.size());
    is_valid = is_valid && std::from_chars(number.data(), number.data() + number.size(), index).ec == std::errc();
  } else if (name.substr(kind.size()).starts_with(':')) {
    const char* const end = name.data() + name.size();
    const auto [stop, failure] = std::from_chars(name.data() + kind.size() + 1, end, index);
    is_valid = is_valid && failure == std::errc() && stop == end;
  }
  if (!is_valid) {
    throw ArgumentError("unknown device `{}`", name)
        .help(R"(use "cpu", "cuda", "opencl", "vulkan", "metal" or a name like "cuda:1")");
  }
  if (index < 0) throw ArgumentError("devices are numbered from 0, so there is no device {}", index);
  return is_gpu ? Device{*gpu, index} : Device{Device::Kind::cpu, 0};
}

Device to_device(const DeviceLike& device) {
  const auto* const name = std::get_if<std::string>(&device);
  return in_use(name ? parse_device(*name, 0) : std::get<Device>(device));
}

/// A property that is None unless the device is a GPU that is present.
template <class Read>
auto gpu_property(Read read) {
  return [read](Device device) -> std::optional<std::decay_t<std::invoke_result_t<Read, GpuProperties&>>> {
    auto gpu = backend_of(in_use(device)).properties(device.id);
    if (!gpu) return std::nullopt;
    return std::invoke(read, *gpu);
  };
}

std::string compute_version(const GpuProperties& gpu) {
  return fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10);
}

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device", "A CPU or a GPU. It can be named whether or not it is present.")
      .def(
          "__init__", [](Device* self, const std::string& name, int index) { *self = parse_device(name, index); },
          "name"_a, "index"_a = 0)
      .def_prop_ro(
          "type", [](Device self) { return to_string(self.real().kind); },
          R"("cpu", "cuda", "opencl", "vulkan" or "metal".)")
      .def_ro("index", &Device::id)
      .def_prop_ro(
          "exist", [](Device self) { return backend_of(in_use(self)).has_device(self.id); },
          "Whether the device and its driver are present.")
      .def_prop_ro("is_simulated", [](Device self) { return in_use(self).is_simulated(); })
      .def_prop_ro("device_name", gpu_property(&GpuProperties::name))
      .def_prop_ro("driver", gpu_property(&GpuProperties::driver))
      .def_prop_ro("compute_version", gpu_property(compute_version), "Like \"9.0\".")
      .def_prop_ro("multi_processor_count", gpu_property(&GpuProperties::processors))
      .def_prop_ro("warp_size", gpu_property(&GpuProperties::warp_size))
      .def_prop_ro("max_threads_per_block", gpu_property(&GpuProperties::max_threads_per_block))
      .def_prop_ro("max_shared_memory_per_block", gpu_property(&GpuProperties::max_shared_bytes))
      .def(
          "sync", [](Device self) { backend_of(in_use(self)).synchronize(self.id); },
          nb::call_guard<nb::gil_scoped_release>(), "Wait for all the work that is queued on the device.")
      .def(
          "__eq__",
          [](Device self, nb::handle other) {
            return nb::isinstance<Device>(other) && self.real() == nb::cast<Device>(other).real();
          },
          "other"_a.none())
      .def("__hash__", [](Device self) { return std::hash<std::string>()(to_string(self.real())); })
      .def("__str__", [](Device self) { return to_string(self.real()); })
      .def("__repr__", [](Device self) { return fmt::format("treadle.{}({})", self.real().kind, self.id); });

  module.def("cpu", [](int index) { return parse_device("cpu", index); }, "index"_a = 0, "The CPU.");
  module.def("cuda", [](int index) { return parse_device("cuda", index); }, "index"_a = 0, "A CUDA GPU.");
  module.def("opencl", [](int index) { return parse_device("opencl", index); }, "index"_a = 0, "An OpenCL device.");
  module.def("vulkan", [](int index) { return parse_device("vulkan", index); }, "index"_a = 0, "A Vulkan device.");
  module.def("metal", [](int index) { return parse_device("metal", index); }, "index"_a = 0, "A Metal device.");
  module.def(
      "device", [](nb::handle name, int index) { return parse_device(nb::str(name).c_str(), index); }, "name"_a,
      "index"_a = 0, "The device with a name like \"cuda:1\", or the one that runs a target.");
  module.def("_configured_threads", runtime::configured_threads);
}

// Tensors

nb::module_ numpy() { return nb::module_::import_("numpy"); }

nb::object numpy_type(DataType type) {
  const nb::str name(to_string(type.element()).c_str());
  if (std::ranges::count(kMlTypes, type.element()) == 0) return name;
  return nb::module_::import_("ml_dtypes").attr(name);
}

/// From a name, or a type of NumPy's or PyTorch's.
DataType to_type(nb::handle type) {
  const nb::str text(type.is_type() ? numpy().attr("dtype")(type) : nb::borrow(type));
  std::string_view name = text.c_str();
  if (name.starts_with("torch.")) name.remove_prefix(name.find('.') + 1);
  return DataType::parse(name);
}

BorrowedTensor require_tensor(nb::handle object) {
  if (std::optional<BorrowedTensor> borrowed = borrow_tensor(object)) return *std::move(borrowed);
  throw ArgumentError("expected a tensor, but got an object of type `{}`", nb::inst_name(object).c_str())
      .help("pass a treadle tensor, a NumPy array, a PyTorch tensor or another DLPack tensor");
}

/// What to copy from. NumPy makes its own arrays and plain Python data compact, and converts them to `type`.
BorrowedTensor source_of(nb::handle data, nb::handle type) {
  const bool is_pytorch = nb::hasattr(data, "resolve_neg");
  if (is_pytorch) return require_tensor(data.attr("detach")().attr("resolve_neg")().attr("contiguous")());
  const bool is_foreign = nb::hasattr(data, "__dlpack__") && !nb::hasattr(data, "__array_interface__");
  if (is_foreign) return require_tensor(data);
  return require_tensor(numpy().attr("asarray")(data, type, "C"));
}

void copy_unlocked(const TensorView& to, const TensorView& from) {
  const nb::gil_scoped_release unlocked;
  runtime::copy_elements(to, from);
}

Tensor copy_to_device(const TensorView& source, int lanes, Device device) {
  std::vector<int64_t> shape(source.shape.begin(), source.shape.end() - (lanes > 1 ? 1 : 0));
  Tensor copy(std::move(shape), source.type.with_lanes(lanes), device);
  copy_unlocked(copy.view(), source);
  return copy;
}

nb::tuple to_tuple(std::span<const int64_t> numbers) {
  nb::list list;
  for (const int64_t number : numbers) list.append(number);
  return nb::tuple(list);
}

nb::object to_numpy(const Tensor& tensor) {
  nb::object array = numpy().attr("empty")(to_tuple(tensor.view().shape), numpy_type(tensor.type()));
  copy_unlocked(require_tensor(array).view, tensor.view());
  return array;
}

nb::object export_array(const Tensor& tensor, nb::handle type, std::optional<bool> copy) {
  if (copy == false) {
    throw ArgumentError("a tensor becomes a NumPy array by a copy").help("share its memory with `np.from_dlpack(x)`");
  }
  return numpy().attr("asarray")(to_numpy(tensor), type);
}

/// A capsule that shares the tensor's memory, with any lanes as the last axis: few libraries know vector types.
template <class Managed>
nb::object make_capsule(const Tensor& tensor, Managed managed) {
  struct Export {
    Managed managed;
    Tensor tensor;
    std::vector<int64_t> strides;
  };
  auto* const exported = new Export{managed, tensor};
  const TensorView view = exported->tensor.view();
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    exported->strides.push_back(view.byte_stride(axis) / view.type.bytes());
  }
  exported->managed.context = exported;
  exported->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  exported->managed.tensor = {
      .data = view.data,
      .device = view.device,
      .rank = static_cast<int32_t>(view.shape.size()),
      .type = dlpack::type_of(view.type),
      .shape = const_cast<int64_t*>(view.shape.data()),
      .strides = exported->strides.data(),
  };
  constexpr const char* kFresh = CapsuleNames<Managed>::kFresh;
  return nb::steal(PyCapsule_New(&exported->managed, kFresh, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kFresh)) return;  // its consumer calls the deleter
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kFresh));
    unused->deleter(unused);
  }));
}

using NumberPair = std::pair<int, int>;

nb::object export_dlpack(Tensor tensor, std::optional<intptr_t> stream, std::optional<NumberPair> max_version,
                         std::optional<NumberPair> place, std::optional<bool> copy) {
  const Device device = place ? Device{static_cast<Device::Kind>(place->first), place->second} : tensor.device();
  const bool is_copied = copy.value_or(device != tensor.device());
  if (is_copied) tensor = copy_to_device(tensor.view(), tensor.type().lanes, device);
  if (device != tensor.device()) throw nb::buffer_error("the tensor cannot reach another device without a copy");
  if (!dlpack::is_shareable(device)) {
    throw nb::buffer_error(fmt::format("memory on {} cannot be shared; copy the tensor to the CPU", device).c_str());
  }

  constexpr intptr_t kNoSynchronization = -1;
  if (device.kind != Device::Kind::cpu && stream != kNoSynchronization) {
    const intptr_t consumer = stream == kDefaultStreamNumber ? 0 : stream.value_or(0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the protocol passes a stream as an integer
    runtime::backend_of(device).order_streams(device.id, current_stream(device), reinterpret_cast<void*>(consumer));
  }

  using Versioned = dlpack::VersionedTensor;
  const bool is_read_only = tensor.view().is_read_only;
  if (max_version && max_version->first >= 1) {
    const uint64_t flags = (is_read_only ? Versioned::kReadOnly : 0) | (is_copied ? Versioned::kCopied : 0);
    return make_capsule(tensor, Versioned{.version = dlpack::kVersion, .flags = flags});
  }
  if (is_read_only) throw nb::buffer_error("a read-only tensor needs a consumer of DLPack 1.0 or later");
  return make_capsule(tensor, dlpack::LegacyTensor{});
}

void bind_tensor_class(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", nb::is_final(), "A compact tensor on a device.")
      .def_prop_ro("shape",
                   [](const Tensor& self) -> nb::typed<nb::tuple, int, nb::ellipsis> { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.type()); })
      .def_prop_ro("device", &Tensor::device)
      // In the stub, the method `numpy` hides the module from all that follows it.
      .def("__array__", export_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: object = None, copy: bool | None = None) -> "
                   "numpy.typing.NDArray[typing.Any]"))
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "A copy as a NumPy array, in which the lanes of a vector type are one more axis.")
      .def(
          "copyfrom",
          [](nb::pointer_and_handle<Tensor> self, nb::handle source) {
            copy_unlocked(self.p->view(), source_of(source, numpy_type(self.p->type())).view);
            return nb::borrow(self.h);
          },
          "source"_a, nb::sig("def copyfrom(self, source: object) -> Tensor"),
          "Fill this tensor from another of the same shape, and return it.")
      .def(
          "copyto",
          [](const Tensor& self, nb::handle target) {
            if (nb::isinstance<Device>(target)) {
              return nb::cast(copy_to_device(self.view(), self.type().lanes, in_use(nb::cast<Device>(target))));
            }
            copy_unlocked(require_tensor(target).view, self.view());
            return nb::borrow(target);
          },
          "target"_a, nb::sig("def copyto(self, target: object) -> typing.Any"),
          "Copy into another tensor, or to a new one on a device, and return that.")
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Tensor& self) { return NumberPair(static_cast<int>(self.device().kind), self.device().id); })
      .def("__repr__", [](const Tensor& self) {
        return fmt::format("<treadle.Tensor {} {} on {}>", self.type(), runtime::tuple_text(self.shape()),
                           self.device());
      });
}

}  // namespace

void bind_tensors(nb::module_& module) {
  bind_device(module);
  bind_tensor_class(module);
  module.def(
      "empty",
      [](std::variant<int64_t, std::vector<int64_t>> shape, nb::handle type, const DeviceLike& device) {
        if (const auto* const length = std::get_if<int64_t>(&shape)) shape = std::vector{*length};
        return Tensor(std::get<1>(std::move(shape)), to_type(type), to_device(device));
      },
      "shape"_a, "dtype"_a = "float32", "device"_a = "cpu", "A tensor whose elements are not yet written.");
  module.def(
      "tensor",
      [](nb::handle data, const DeviceLike& device) {
        const BorrowedTensor source = source_of(data, nb::none());
        return copy_to_device(source.view, source.lanes, to_device(device));
      },
      "data"_a, "device"_a = "cpu", "A copy, on the device, of an array, a tensor or a nested list.");
  module.def(
      "from_dlpack",
      [](nb::handle source) {
        BorrowedTensor borrowed = require_tensor(source);
        return Tensor(borrowed.view, borrowed.lanes, std::move(borrowed.owner));
      },
      "source"_a, "A tensor that shares the memory of another library's compact tensor.");
}

}  // namespace treadle::python
