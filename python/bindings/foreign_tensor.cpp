#include "foreign_tensor.h"

#include <vector>

#include "runtime/tensor.h"
#include "support/error.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using runtime::Device;
using runtime::TensorView;
namespace dlpack = runtime::dlpack;

/// A module that the program has imported, or None. What it never imported, it has no tensors of.
nb::object imported_module(const char* name) {
  PyObject* const module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  return module ? nb::borrow(module) : nb::none();
}

// NumPy

/// The leading fields of `PyArray_Descr` and `PyArrayObject`, which are the same in NumPy 1 and 2. They are read
/// directly because the buffer protocol costs more than the rest of a call, and refuses bfloat16.
struct NumpyType {
  PyObject head;
  PyObject* scalar_class;
  char kind;
  char letter;
  char byte_order;
  char flags;
  int number;
};

struct NumpyArray {
  static constexpr int kCompact = 0x1;
  static constexpr int kWritable = 0x400;

  PyObject head;
  void* data;
  int rank;
  const int64_t* shape;
  const int64_t* strides;
  PyObject* base;
  NumpyType* type;
  int flags;
};

std::optional<DataType> ml_type(nb::handle scalar_class) {
  static nb::handle classes[std::size(kMlTypes)];
  for (size_t i = 0; i < std::size(kMlTypes); ++i) {
    if (!classes[i]) {
      nb::object found = nb::getattr(imported_module("ml_dtypes"), to_string(kMlTypes[i]).c_str(), nb::none());
      if (!found.is_none()) classes[i] = found.release();
    }
    if (scalar_class.is(classes[i])) return kMlTypes[i];
  }
  return std::nullopt;
}

DataType element_type(NumpyType& type) {
  constexpr DataType kByNumber[] = {kBool,  int_type(8), uint_type(8), int_type(16), uint_type(16), kInt32,  kUInt32,
                                    kInt64, kUInt64,     kInt64,       kUInt64,      kFloat32,      kFloat64};
  constexpr int kHalfNumber = 23;
  if (type.byte_order != '>') {
    if (type.number >= 0 && type.number < std::ssize(kByNumber)) return kByNumber[type.number];
    if (type.number == kHalfNumber) return kFloat16;
    if (const std::optional<DataType> found = ml_type(type.scalar_class)) return *found;
  }
  throw ArgumentError("treadle has no type like NumPy's `{}`", nb::str(nb::handle(&type.head)).c_str())
      .help("convert it with `astype` to a bool, integer or real floating-point type in this machine's byte order");
}

TensorView view_of_array(nb::handle object) {
  const auto& array = *reinterpret_cast<const NumpyArray*>(object.ptr());
  return {
      .data = array.data,
      .type = element_type(*array.type),
      .is_read_only = (array.flags & NumpyArray::kWritable) == 0,
      .has_strides_in_bytes = true,
      .shape = {array.shape, static_cast<size_t>(array.rank)},
      .strides = (array.flags & NumpyArray::kCompact) != 0 ? nullptr : array.strides,
  };
}

// Telling classes apart

struct TensorClass {
  enum class Library : uint8_t { none, treadle, numpy, exchange };

  nb::handle type;
  Library library = Library::none;
  const dlpack::ExchangeTable* table = nullptr;
};

const dlpack::ExchangeTable* exchange_table(nb::handle type) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kCapsuleName)) return nullptr;
  const auto* table = static_cast<const dlpack::ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  while (table && table->version.major != dlpack::kVersion.major) table = table->older;
  return table;
}

TensorClass classify(nb::handle type) {
  using enum TensorClass::Library;
  if (type.is(nb::type<runtime::Tensor>())) return {type, treadle};
  const nb::object array_class = nb::getattr(imported_module("numpy"), "ndarray", nb::none());
  if (array_class.is_type() && nb::issubclass(type, array_class)) return {type, numpy};
  const dlpack::ExchangeTable* const table = exchange_table(type);
  return {type, table && table->export_borrowed ? exchange : none, table};
}

TensorClass class_of(nb::handle object) {
  constexpr size_t kMostRemembered = 32;
  static std::vector<TensorClass> remembered;  // guarded by the GIL
  const nb::handle type = object.type();
  for (const TensorClass& known : remembered) {
    if (known.type.is(type)) return known;
  }
  const TensorClass found = classify(type);
  if (found.library != TensorClass::Library::none && remembered.size() < kMostRemembered) {
    // No other class may take its address. Our own lives as long as this module anyway.
    if (found.library != TensorClass::Library::treadle) type.inc_ref();
    remembered.push_back(found);
  }
  return found;
}

// PyTorch's lazy negation

/// PyTorch may note that a view is negated instead of negating it, and DLPack does not pass that on.
void refuse_if_negated(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("is_neg");
  const nb::object is_negated = nb::getattr(object, name, nb::none());
  if (is_negated.is_none() || is_negated().ptr() != Py_True) return;
  throw ArgumentError("this view is lazily negated, so its memory holds the opposite of its values")
      .help("pass `x.resolve_neg()`");
}

/// Asking is slow, and such views come from `z.conj().imag`, which is every other float of its memory.
bool may_be_negated(const TensorView& view) {
  const auto is_one = [](int64_t extent) { return extent == 1; };
  return view.type.is_float() && (!view.is_compact() || std::ranges::all_of(view.shape, is_one));
}

// DLPack capsules

/// A view of the tensor with its lanes as one more axis. `owner` comes to hold the longer shape too.
BorrowedTensor with_lanes_unpacked(const dlpack::Tensor& tensor, std::shared_ptr<const void> owner) {
  TensorView view = dlpack::view_of(tensor);
  const int lanes = view.type.with_lanes(tensor.type.lanes).lanes;
  if (lanes == 1) return {view, lanes, std::move(owner)};

  struct Unpacked {
    std::shared_ptr<const void> owner;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };
  auto unpacked = std::make_shared<Unpacked>(Unpacked{std::move(owner), {view.shape.begin(), view.shape.end()}});
  unpacked->shape.push_back(lanes);
  view.shape = unpacked->shape;
  if (view.strides) {
    for (int axis = 0; axis < tensor.rank; ++axis) unpacked->strides.push_back(view.strides[axis] * lanes);
    unpacked->strides.push_back(1);
    view.strides = unpacked->strides.data();
  }
  return {view, lanes, std::move(unpacked)};
}

/// Null unless the capsule holds an unused tensor of this kind.
template <class Managed>
std::shared_ptr<Managed> take_from(nb::handle capsule) {
  using Names = CapsuleNames<Managed>;
  if (!PyCapsule_IsValid(capsule.ptr(), Names::kFresh)) return nullptr;
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Names::kFresh));
  PyCapsule_SetName(capsule.ptr(), Names::kUsed);
  return {managed, [](Managed* self) {
            if (self->deleter) self->deleter(self);
          }};
}

BorrowedTensor consume(nb::handle capsule) {
  if (const auto legacy = take_from<dlpack::LegacyTensor>(capsule)) return with_lanes_unpacked(legacy->tensor, legacy);
  const auto managed = take_from<dlpack::VersionedTensor>(capsule);
  if (!managed || managed->version.major != dlpack::kVersion.major) {
    throw ArgumentError("this is not an unused capsule of DLPack {} or earlier", dlpack::kVersion.major)
        .help("pass the tensor itself; a capsule can be used only once");
  }
  BorrowedTensor borrowed = with_lanes_unpacked(managed->tensor, managed);
  // What is written to a copy would be lost.
  constexpr uint64_t kNotWritable = dlpack::VersionedTensor::kReadOnly | dlpack::VersionedTensor::kCopied;
  borrowed.view.is_read_only = (managed->flags & kNotWritable) != 0;
  return borrowed;
}

nb::object export_capsule(nb::handle object) {
  nb::dict options;
  if (nb::hasattr(object, "__dlpack_device__")) {
    const nb::object place = object.attr("__dlpack_device__")();
    const auto kind = static_cast<Device::Kind>(static_cast<int>(nb::int_(nb::object(place[0]))));
    const Device device = dlpack::owner_of({kind, static_cast<int>(nb::int_(nb::object(place[1])))});
    if (device.kind == Device::Kind::cuda) {
      const auto stream = reinterpret_cast<intptr_t>(current_stream(device, class_of(object).table));
      options["stream"] = stream != 0 ? stream : kDefaultStreamNumber;
    }
  }
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("max_version"_a = nb::make_tuple(dlpack::kVersion.major, dlpack::kVersion.minor), **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**options);  // a library from before DLPack 1.0
}

/// Its last holder may be another library's thread.
std::shared_ptr<const void> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            nb::handle(held).dec_ref();
          }};
}

/// PyTorch, once the program has started to use it on a GPU. Asking for a stream sooner would start CUDA for it.
nb::object torch_on_gpu() {
  const nb::object torch = imported_module("torch");
  const nb::object is_started = nb::getattr(nb::getattr(torch, "cuda", nb::none()), "is_initialized", nb::none());
  return !is_started.is_none() && is_started().ptr() == Py_True ? torch : nb::none();
}

}  // namespace

bool peek_tensor(nb::handle object, TensorView& view, const dlpack::ExchangeTable*& table) {
  const TensorClass found = class_of(object);
  if (found.table) table = found.table;
  switch (found.library) {
    case TensorClass::Library::none: return false;
    case TensorClass::Library::numpy: view = view_of_array(object); return true;
    case TensorClass::Library::treadle:
      if (!nb::inst_ready(object)) return false;
      view = nb::inst_ptr<runtime::Tensor>(object)->view();
      return true;
    case TensorClass::Library::exchange: break;
  }
  dlpack::Tensor tensor;
  if (found.table->export_borrowed(object.ptr(), &tensor) != 0) throw nb::python_error();
  view = dlpack::view_of(tensor);
  if (may_be_negated(view)) refuse_if_negated(object);
  return tensor.type.lanes == 1;
}

std::optional<BorrowedTensor> borrow_tensor(nb::handle object) {
  const TensorClass::Library library = class_of(object).library;
  if (library == TensorClass::Library::numpy) return BorrowedTensor{view_of_array(object), 1, keep_alive(object)};
  if (library == TensorClass::Library::treadle && nb::inst_ready(object)) {
    const auto tensor = std::make_shared<runtime::Tensor>(*nb::inst_ptr<runtime::Tensor>(object));
    return BorrowedTensor{tensor->view(), tensor->type().lanes, tensor};
  }
  if (PyCapsule_CheckExact(object.ptr())) return consume(object);
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  refuse_if_negated(object);
  return consume(export_capsule(object));
}

runtime::Stream current_stream(Device device, const dlpack::ExchangeTable* table) {
  if (device.kind != Device::Kind::cuda) return nullptr;
  static const dlpack::ExchangeTable* torch_table = nullptr;
  if (!table && !torch_table) {
    const nb::object torch = torch_on_gpu();
    if (torch.is_none()) return nullptr;
    torch_table = exchange_table(torch.attr("Tensor"));
    if (!torch_table)
      return PyLong_AsVoidPtr(torch.attr("cuda").attr("current_stream")(device.id).attr("cuda_stream").ptr());
  }
  runtime::Stream stream = nullptr;
  if ((table ? table : torch_table)->current_stream(device.kind, device.id, &stream) != 0) throw nb::python_error();
  return stream;
}

}  // namespace treadle::python
