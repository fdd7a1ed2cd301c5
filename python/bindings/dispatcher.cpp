// The cached calls of a jitted function. It knows nothing of tracing or compiling: treadle/_jit makes the first call
// with each kind of arguments, and says what to do when the like comes again. Such a call has the layouts that were
// checked then, and new outputs, so only its addresses and scalars need a look.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cmath>
#include <unordered_map>

#include "executable.h"
#include "foreign_tensor.h"
#include "registry.h"
#include "runtime/small_buffer.h"
#include "support/error.h"

namespace treadle::python {
namespace {

using namespace nb::literals;

/// A function with symbolic axes may meet any number of shapes. Forgetting a call costs no compile.
constexpr size_t kMostRemembered = 4096;

/// Whether a function cannot tell the two apart, as it could 1 and True, or 0.0 and -0.0.
bool is_same_constant(nb::handle a, nb::handle b) {  // NOLINT(misc-no-recursion): Python has hashed both
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(a.ptr())) == std::bit_cast<uint64_t>(PyFloat_AsDouble(b.ptr()));
  }
  if (!PyTuple_Check(a.ptr())) return a.equal(b);
  const size_t length = nb::len(a);
  bool is_same = length == nb::len(b);
  for (size_t i = 0; is_same && i < length; ++i) is_same = is_same_constant(a[i], b[i]);
  return is_same;
}

bool is_placed(const runtime::TensorView& view) {
  return (view.data && (reinterpret_cast<uint64_t>(view.first()) & (view.type.bytes() - 1)) == 0) || view.is_empty();
}

/// For an int64, a float32 or a float64. Nothing if it does not fit.
std::optional<uint64_t> slot_of(nb::handle scalar, DataType type) {
  if (int64_t integer = 0; !type.is_float()) {
    return nb::try_cast(scalar, integer) ? std::optional(static_cast<uint64_t>(integer)) : std::nullopt;
  }
  double number = 0;
  if (!nb::try_cast(scalar, number)) return std::nullopt;
  if (type == kFloat64) return std::bit_cast<uint64_t>(number);
  if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max()) return std::nullopt;
  return std::bit_cast<uint32_t>(static_cast<float>(number));
}

/// The arguments of a call, the named ones last, and as numbers all that selects its code: their classes, and the
/// tensors' types, devices and layouts.
class Arguments {
 public:
  Arguments(nb::handle positional, nb::handle named) {
    const Py_ssize_t count = PyTuple_Size(positional.ptr());
    for (Py_ssize_t i = 0; i < count; ++i) add(PyTuple_GetItem(positional.ptr(), i));
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; named && PyDict_Next(named.ptr(), &place, &name, &value) != 0;) {
      note(kNamed);
      Py_ssize_t length = 0;
      const char* const text = PyUnicode_AsUTF8AndSize(name, &length);
      if (!text) throw nb::python_error();
      note(length);
      for (const char letter : std::string_view(text, length)) note(letter);
      add(value);
    }
  }

  nb::handle operator[](size_t index) const { return values_.span()[index].object; }
  uint64_t address(size_t index) const { return values_.span()[index].address; }
  runtime::Stream stream(runtime::Device device) const { return current_stream(device, table_); }
  size_t size() const { return values_.size(); }
  std::span<const int64_t> key() const { return key_.span(); }
  uint64_t hash() const { return hash_; }
  /// False if a tensor cannot be read, or is not where a kernel could read it.
  bool is_described() const { return is_described_; }

 private:
  struct Value {
    PyObject* object;
    uint64_t address;  ///< of a tensor
  };

  static constexpr int64_t kNamed = 0;  // which is the address of no class

  void note(int64_t number) {
    constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
    key_.resize(key_.size() + 1);
    key_[key_.size() - 1] = number;
    hash_ = (hash_ ^ static_cast<uint64_t>(number)) * kOddMultiplier;
  }

  void add(PyObject* object) {
    values_.resize(values_.size() + 1);
    Value& value = values_[values_.size() - 1] = {object, 0};
    note(reinterpret_cast<intptr_t>(Py_TYPE(object)));
    if (PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) || object == Py_None) return;
    if (PyUnicode_CheckExact(object) || PyTuple_CheckExact(object)) return;
    runtime::TensorView view;
    try {
      if (!peek_tensor(object, view, table_)) return;
      value.address = reinterpret_cast<uint64_t>(view.first());
      is_described_ &= is_placed(view);
    } catch (const Error&) {
      is_described_ = false;
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      is_described_ = false;
    }
    const bool is_compact = view.is_compact();
    note(static_cast<int64_t>(view.device.kind) << 32 | view.device.id);
    note(std::ssize(view.shape) << 32 | static_cast<int>(view.type.kind) << 16 | view.type.bits << 1 | is_compact);
    for (const int64_t extent : view.shape) note(extent);
    for (size_t axis = 0; !is_compact && axis < view.shape.size(); ++axis) note(view.strides[axis]);
  }

  runtime::SmallBuffer<Value, 32> values_{0};
  runtime::SmallBuffer<int64_t, 256> key_{0};
  const runtime::dlpack::ExchangeTable* table_ = nullptr;
  uint64_t hash_ = 0;
  bool is_described_ = true;
};

/// A global, a closure's variable or the like, which the function read when it was traced.
struct Watched {
  nb::object holder;  ///< a dict, or what has the attribute
  nb::object name;
  nb::object value;

  bool is_unchanged() const {
    if (PyDict_Check(holder.ptr())) return PyDict_GetItem(holder.ptr(), name.ptr()) == value.ptr();
    return nb::getattr(holder, name, nb::handle()).is(value);
  }
};

/// As a plain call's, but it gathers the arguments only if a registered function is given one.
class LazyRegistry final : public runtime::Registry {
 public:
  LazyRegistry(const Arguments& arguments, nb::handle results) : arguments_(arguments), results_(results) {}

  Value call(const std::string& name, std::span<const Value> values, DataType result) const override {
    return python::Registry(results_).call(name, values, result);
  }

  std::shared_ptr<const void> share_arguments() const override {
    const nb::gil_scoped_acquire held;
    nb::list all;
    all.append(results_);
    for (size_t i = 0; i < arguments_.size(); ++i) all.append(arguments_[i]);
    return share(all);
  }

 private:
  const Arguments& arguments_;
  nb::handle results_;
};

struct KnownCall {
  std::vector<int64_t> key;
  std::vector<nb::object> classes;  ///< so that no other takes their addresses
  std::vector<std::pair<size_t, nb::object>> constants;
  std::vector<Watched> watched;
  std::vector<size_t> passed;
  std::vector<size_t> may_need_gradient;
  CheckedCall checked;
  std::vector<nb::object> allocators;
  bool gives_tuple = false;
  std::shared_ptr<const KnownCall> older;  ///< with the same hash

  bool fits(const Arguments& arguments) const {
    const auto is_given = [&](const auto& pair) { return is_same_constant(arguments[pair.first], pair.second); };
    return std::ranges::equal(key, arguments.key()) && std::ranges::all_of(constants, is_given) &&
           std::ranges::all_of(watched, &Watched::is_unchanged) && !loses_gradient(arguments) &&
           runtime::in_use(checked.device.real()) == checked.device;
  }

  bool loses_gradient(const Arguments& arguments) const {
    static const nb::handle name = PyUnicode_InternFromString("requires_grad");
    const auto needs_one = [&](size_t index) { return nb::getattr(arguments[index], name).ptr() == Py_True; };
    if (std::ranges::none_of(may_need_gradient, needs_one)) return false;
    static const nb::handle is_recording = nb::object(nb::module_::import_("torch").attr("is_grad_enabled")).release();
    return is_recording().ptr() == Py_True;
  }

  /// Null if the call is in any way unusual. Python then makes it, with all the checks.
  nb::object run(const Arguments& arguments) const {
    const std::vector<runtime::ParameterSpec>& parameters = checked.function->signature().parameters;
    runtime::SmallBuffer<uint64_t, 64> frame(checked.frame.size());
    std::ranges::copy(checked.frame, frame.data());
    size_t place = 0;
    for (const size_t index : passed) {
      const runtime::ParameterSpec& parameter = parameters[place];
      const auto slot = parameter.is_tensor ? arguments.address(index) : slot_of(arguments[index], parameter.type);
      if (!slot) return {};
      frame[place++] = *slot;
    }
    nb::object results = gives_tuple ? owned(PyTuple_New(std::ssize(allocators))) : nb::object();
    for (Py_ssize_t i = 0; i < std::ssize(allocators); ++i) {
      nb::object result = owned(PyObject_CallNoArgs(allocators[i].ptr()));
      runtime::TensorView view;
      const runtime::dlpack::ExchangeTable* table = nullptr;
      if (!peek_tensor(result, view, table) || view.device != checked.device || !is_placed(view)) return {};
      frame[place++] = reinterpret_cast<uint64_t>(view.first());
      if (gives_tuple) {
        PyTuple_SetItem(results.ptr(), i, result.release().ptr());
      } else {
        results = std::move(result);
      }
    }
    const LazyRegistry registry(arguments, results);
    runtime::Call call(*checked.function, frame.span(), checked.device, &registry);
    run_call(call, arguments.stream(checked.device));
    return results;
  }

  static nb::object owned(PyObject* result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }
};

/// Guarded by the GIL. Whatever runs Python code holds a share in the call that it is using.
struct Dispatcher {
  std::unordered_map<uint64_t, std::shared_ptr<const KnownCall>> calls;
  size_t count = 0;

  std::shared_ptr<const KnownCall> find(const Arguments& arguments) const {
    const auto found = arguments.is_described() ? calls.find(arguments.hash()) : calls.end();
    std::shared_ptr<const KnownCall> call = found == calls.end() ? nullptr : found->second;
    while (call && !call->fits(arguments)) call = call->older;
    return call;
  }

  void remember(const Arguments& arguments, KnownCall call) {
    constexpr int kLongestChain = 16;
    if (!arguments.is_described()) return;
    call.key.assign(arguments.key().begin(), arguments.key().end());
    for (size_t i = 0; i < arguments.size(); ++i) call.classes.push_back(nb::borrow(arguments[i].type()));
    if (++count > kMostRemembered) forget();
    std::shared_ptr<const KnownCall>& newest = calls[arguments.hash()];
    const std::shared_ptr<const KnownCall> replaced = newest;  // it may run finalizers, so it goes last
    int length = 0;
    for (const KnownCall* each = newest.get(); each; each = each->older.get()) ++length;
    if (length < kLongestChain) call.older = newest;
    newest = std::make_shared<const KnownCall>(std::move(call));
  }

  void forget() {
    count = 0;
    const auto forgotten = std::exchange(calls, {});
  }
};

PyObject* call_slot(PyObject* self, PyObject* positional, PyObject* named) noexcept {
  try {
    if (nb::inst_ready(self)) {
      const Arguments arguments(positional, named);
      const auto call = nb::inst_ptr<Dispatcher>(self)->find(arguments);
      if (nb::object results = call ? call->run(arguments) : nb::object()) return results.release().ptr();
    }
    const nb::object names = named ? nb::borrow(named) : nb::dict();
    return nb::handle(self).attr("_call_anew")(nb::handle(positional), names).release().ptr();
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

/// A function's globals usually hold the function, so the collector must see what is watched.
int traverse_slot(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const auto& [hash, newest] : nb::inst_ptr<Dispatcher>(self)->calls) {
    for (const KnownCall* call = newest.get(); call; call = call->older.get()) {
      for (const auto& [index, value] : call->constants) Py_VISIT(value.ptr());
      for (const Watched& each : call->watched) {
        Py_VISIT(each.holder.ptr());
        Py_VISIT(each.value.ptr());
      }
    }
  }
  return 0;
}

int clear_slot(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Dispatcher>(self)->forget();
  return 0;
}

void remember(Dispatcher& self, const nb::tuple& positional, const nb::dict& named,
              const std::vector<size_t>& constants, const std::vector<nb::handle>& watched, std::vector<size_t> passed,
              std::vector<size_t> may_need_gradient, nb::handle executable, const nb::tuple& values,
              std::vector<nb::object> allocators, bool gives_tuple) {
  const Arguments arguments(positional, named);
  KnownCall call{.passed = std::move(passed),
                 .may_need_gradient = std::move(may_need_gradient),
                 .checked = check_call(executable, values),
                 .allocators = std::move(allocators),
                 .gives_tuple = gives_tuple};
  // Whether an input may be written, or overlaps another, is not in the key.
  const auto inputs = std::span(call.checked.function->signature().parameters).first(call.passed.size());
  if (std::ranges::any_of(inputs, &runtime::ParameterSpec::is_written)) return;
  for (const size_t index : constants) call.constants.emplace_back(index, nb::borrow(arguments[index]));
  for (const nb::handle each : watched) call.watched.push_back({each[0], each[1], each[2]});
  self.remember(arguments, std::move(call));
}

/// The type, device, shape and strides in elements of a tensor, whose strides are None if it is compact; and whether
/// `Arguments` can see those too. None if the object is no tensor.
nb::object describe_tensor(nb::handle object) {
  runtime::TensorView view;
  const runtime::dlpack::ExchangeTable* table = nullptr;
  const bool is_plain = peek_tensor(object, view, table);
  const std::optional<BorrowedTensor> borrowed = is_plain ? std::nullopt : borrow_tensor(object);
  if (!is_plain && !borrowed) return nb::none();
  if (borrowed) view = borrowed->view;
  nb::list shape;
  nb::list strides;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    shape.append(view.shape[axis]);
    strides.append(view.byte_stride(axis) / view.type.bytes());
  }
  return nb::make_tuple(to_string(view.type).c_str(), view.device, nb::tuple(shape),
                        view.is_compact() ? nb::object(nb::none()) : nb::tuple(strides), is_plain);
}

}  // namespace

void bind_dispatcher(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)},
                                      {Py_tp_traverse, reinterpret_cast<void*>(traverse_slot)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear_slot)},
                                      {0, nullptr}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots),
                         "Repeats the calls that it remembers, and gives any other to `_call_anew(positional, named)`.")
      .def(nb::init<>())
      .def("_forget", &Dispatcher::forget)
      .def("_remember", remember, "positional"_a, "named"_a, "constants"_a, "watched"_a, "passed"_a,
           "may_need_gradient"_a, "executable"_a, "values"_a, "allocators"_a, "gives_tuple"_a,
           "Numbers count the arguments, the named ones last. `watched` has triples of a holder, a name and a value. "
           "`values` are what the executable was called with.");
  module.def("describe_tensor", describe_tensor, "object"_a.none(),
             nb::sig("def describe_tensor(object: object) -> "
                     "tuple[str, Device, tuple[int, ...], tuple[int, ...] | None, bool] | None"));
}

}  // namespace treadle::python
