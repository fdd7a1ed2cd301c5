// Tensor expressions. treadle/te.py adds what takes Python functions.

#include "te.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "ir/operators.h"
#include "values.h"

namespace treadle::python {

using namespace nb::literals;

namespace {

constexpr nb::call_guard<AtCaller> kAtCaller;

Attributes to_attributes(const std::map<std::string, nb::object>& attrs) {
  Attributes attributes;
  for (const auto& [key, value] : attrs) attributes[key] = to_attribute(value);
  return attributes;
}

/// A tensor with some of its indices, as `A[i]` is on the way to `A[i][j]`.
struct TensorSlice {
  te::Tensor tensor;
  std::vector<Expr> indices;
};

nb::object subscript(TensorSlice slice, nb::handle more) {
  for (Expr& index : to_exprs(more)) slice.indices.push_back(std::move(index));
  if (slice.indices.size() < slice.tensor.buffer().rank()) return nb::cast(std::move(slice));
  return nb::cast(slice.tensor(slice.indices));
}

/// A tensor with no axes is compared as the number that it is. Any other is equal only to itself.
nb::object compare(const te::Tensor& self, nb::handle other, bool wants_equal) {
  const auto* tensor = nb::isinstance<te::Tensor>(other) ? nb::cast<const te::Tensor*>(other) : nullptr;
  const bool is_same = tensor && *tensor == self;
  const bool is_number = tensor ? tensor->buffer().rank() == 0 : is_operand(other);
  if (is_same || !is_number || self.buffer().rank() > 0) return nb::bool_(is_same == wants_equal);
  return nb::cast(self({})).attr(wants_equal ? "__eq__" : "__ne__")(other);
}

void bind_symbolic_tensors(nb::module_& module, nb::handle expr_like) {
  const auto getitem = nb::sig("def _element(self, indices: object, /) -> typing.Any");
  // The package copies the methods of the base that the stub names.
  nb::class_<te::Tensor>(module, "SymbolicTensor", expr_like, "A placeholder, or a tensor that is computed.",
                         nb::sig("class SymbolicTensor(ArrayMethods)"))
      .def_prop_ro("name", [](const te::Tensor& self) { return self.buffer()->name; })
      .def_prop_ro("dtype", [](const te::Tensor& self) { return to_string(self.buffer()->type); })
      .def_prop_ro("shape",
                   [](const te::Tensor& self) {
                     return nb::typed<nb::tuple, Expr, nb::ellipsis>(nb::cast(self.buffer()->shape));
                   })
      .def_prop_ro("ndim", [](const te::Tensor& self) { return self.buffer().rank(); })
      .def_prop_ro("op", [](const te::Tensor& self) { return OperationHandle{self.operation()}; })
      .def_prop_ro("value_index", &te::Tensor::index)
      .def(
          "__call__", [](const te::Tensor& self, const nb::args& indices) { return self(to_exprs(indices)); },
          nb::sig("def __call__(self, *indices: object) -> Expr"), kAtCaller)
      .def(
          "_element", [](const te::Tensor& self, nb::handle indices) { return subscript({self}, indices); }, getitem,
          kAtCaller)
      .def(
          "_as_expr", [](const te::Tensor& self) { return self({}); }, kAtCaller)
      .def("_compare", compare, "other"_a.none(), "wants_equal"_a, kAtCaller)
      .def("__hash__", [](const te::Tensor& self) { return self.buffer().serial(); })
      .def("__repr__",
           [](const te::Tensor& self) {
             const Buffer& buffer = self.buffer();
             return fmt::format("Tensor({}: {}[{}])", buffer, buffer->type, join(buffer->shape));
           })
      .attr("__iter__") = nb::none();  // or Python would index it for ever

  nb::class_<TensorSlice>(module, "TensorSlice", expr_like, "A tensor that needs more indices.")
      .def_ro("_tensor", &TensorSlice::tensor)
      .def_ro("_indices", &TensorSlice::indices)
      .def("_element", subscript, getitem, kAtCaller)
      .def(
          "_as_expr", [](const TensorSlice& self) { return self.tensor(self.indices); }, kAtCaller)
      .attr("__iter__") = nb::none();
}

void bind_operations(nb::module_& module, nb::handle expr_like) {
  nb::class_<Range>(module, "Range", "The integers from `min`, `extent` of them.")
      .def_ro("min", &Range::min)
      .def_ro("extent", &Range::extent);

  nb::class_<te::Axis>(module, "IterVar", expr_like, "An axis of a tensor, of a reduction or of GPU threads.")
      .def_ro("var", &te::Axis::var)
      .def_prop_ro("dom",
                   [](const te::Axis& self) { return self.range.extent ? std::optional(self.range) : std::nullopt; })
      .def_prop_ro("thread_tag", [](const te::Axis& self) { return self.thread ? to_string(*self.thread) : ""; })
      .def_prop_ro("dtype", [](const te::Axis& self) { return to_string(self.var.type()); })
      .def("_as_expr", [](const te::Axis& self) { return self.var; })
      .def("__repr__", [](const te::Axis& self) { return self.var.name(); });

  nb::class_<OperationHandle>(module, "Operation", "What defines one or more tensors.")
      .def_prop_ro("name", [](const OperationHandle& self) { return self->name; })
      .def_prop_ro("tag", [](const OperationHandle& self) { return self->tag; })
      .def_prop_ro("attrs", [](const OperationHandle& self) { return from_attributes(self->attributes); })
      .def_prop_ro("axis", [](const OperationHandle& self) { return self->axes; })
      .def_prop_ro("_values", [](const OperationHandle& self) { return self->values; })
      .def_prop_ro("reduce_axis",
                   [](const OperationHandle& self) {
                     const auto& reduction = self->reduction;
                     return reduction ? reduction->axes : std::vector<te::Axis>();
                   })
      .def_prop_ro("scan_axis",
                   [](const OperationHandle& self) {
                     const auto& scan = self->scan;
                     return scan ? std::optional(scan->time) : std::nullopt;
                   })
      .def_prop_ro("input_tensors", [](const OperationHandle& self) { return te::inputs_of(*self.operation); })
      .def_prop_ro("num_outputs", [](const OperationHandle& self) { return self->outputs.size(); })
      .def(
          "output",
          [](const OperationHandle& self, size_t index) {
            if (index >= self->outputs.size()) throw ProgramError("`{}` has no output {}", self->name, index);
            return te::Tensor(self.operation, index);
          },
          "index"_a, kAtCaller)
      .def(
          "__eq__",
          [](const OperationHandle& self, const OperationHandle& other) { return self.operation == other.operation; },
          nb::is_operator())
      .def("__hash__", [](const OperationHandle& self) { return self->outputs.front().serial(); })
      .def("__repr__", [](const OperationHandle& self) { return fmt::format("Operation({})", self->name); });
}

}  // namespace

void bind_te(nb::module_& module) {
  const nb::object expr_like = module.attr("ExprLike");
  bind_symbolic_tensors(module, expr_like);
  bind_operations(module, expr_like);
  module.def(
      "te_placeholder",
      [](const std::vector<Expr>& shape, const std::string& dtype, const std::string& name) {
        return te::placeholder(shape, DataType::parse(dtype), name);
      },
      "shape"_a, "dtype"_a, "name"_a, kAtCaller);
  module.def("te_spatial_axes", te::spatial_axes, "shape"_a, "names"_a, kAtCaller);
  module.def(
      "te_spatial_axis",
      [](const Var& var, const Expr& extent) { return te::Axis{var, {constant(extent.type(), 0), extent}}; }, "var"_a,
      "extent"_a, kAtCaller);
  module.def(
      "te_reduce_axis",
      [](const Expr& start, const Expr& extent, const std::string& name) {
        return te::reduce_axis({start, extent}, name);
      },
      "start"_a, "extent"_a, "name"_a, kAtCaller);
  module.def(
      "te_reduce",
      [](const std::vector<Var>& left, const std::vector<Var>& right, const std::vector<Expr>& results,
         const std::vector<Expr>& identities, const std::vector<Expr>& terms, const std::vector<te::Axis>& axes,
         const Expr& condition, const std::vector<Expr>& inits) {
        return te::reduce({{left, right, results, identities}, terms, axes, condition, inits});
      },
      "left"_a, "right"_a, "results"_a, "identities"_a, "terms"_a, "axes"_a, "condition"_a, "inits"_a, kAtCaller);
  module.def(
      "te_compute",
      [](const std::vector<te::Axis>& axes, const std::vector<Expr>& values, const std::string& name,
         const std::string& tag, const std::map<std::string, nb::object>& attrs) {
        return te::compute(axes, values, name, tag, to_attributes(attrs));
      },
      "axes"_a, "values"_a, "name"_a, "tag"_a, "attrs"_a, kAtCaller);
  module.def(
      "te_scan",
      [](const std::vector<te::Tensor>& inits, const std::vector<te::Tensor>& updates,
         const std::vector<te::Tensor>& states, const std::string& name, const std::string& tag,
         const std::map<std::string, nb::object>& attrs) {
        return te::scan(inits, updates, states, name, tag, to_attributes(attrs));
      },
      "inits"_a, "updates"_a, "states"_a, "name"_a, "tag"_a, "attrs"_a, kAtCaller);
  module.def(
      "te_extern",
      [](const std::vector<te::Tensor>& inputs, const std::vector<Buffer>& buffers, const Stmt& body,
         const std::string& name, const std::string& tag, const std::map<std::string, nb::object>& attrs) {
        return te::external({inputs, buffers, body}, name, tag, to_attributes(attrs));
      },
      "inputs"_a, "buffers"_a, "body"_a, "name"_a, "tag"_a, "attrs"_a, kAtCaller);
  module.def(
      "te_thread_axis",
      [](const std::string& tag, const std::optional<Expr>& extent, const std::string& name) {
        return te::thread_axis(parse_thread_axis(tag), extent.value_or(Expr()), name);
      },
      "tag"_a, "extent"_a.none(), "name"_a, kAtCaller);
}

}  // namespace treadle::python
