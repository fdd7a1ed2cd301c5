// Expressions and buffers, with Python's operators.

#include <nanobind/stl/tuple.h>

#include "arith/analyzer.h"
#include "ir/intrinsic.h"
#include "ir/layout.h"
#include "ir/operators.h"
#include "ir/typing.h"
#include "te/literals.h"
#include "values.h"

namespace treadle::python {

using namespace nb::literals;

namespace {

constexpr nb::call_guard<AtCaller> kAtCaller;

using ExprTuple = nb::typed<nb::tuple, Expr, nb::ellipsis>;

ExprTuple as_tuple(const std::vector<Expr>& exprs) { return nb::borrow<ExprTuple>(nb::tuple(nb::cast(exprs))); }

BinaryOp parse_operator(const std::string& name) {
  for (auto op = BinaryOp::add; op <= BinaryOp::logical_or; op = static_cast<BinaryOp>(static_cast<int>(op) + 1)) {
    if (to_string(op) == name) return op;
  }
  throw ProgramError("unknown operator `{}`", name);
}

Intrinsic parse_intrinsic(const std::string& name) {
  if (const auto intrinsic = find_intrinsic(name)) return *intrinsic;
  throw ProgramError("unknown intrinsic `{}`", name);
}

Expr apply(BinaryOp op, nb::handle a, nb::handle b) {
  const std::vector<Expr> operands = to_operands({a, b});
  te::check_right_operand(op, operands[0], operands[1]);
  return binary(op, operands[0], operands[1]);
}

Expr divide(nb::handle a, nb::handle b) {
  if (!to_expr(a).type().is_float() && !to_expr(b).type().is_float()) {
    throw ProgramError("`/` between two integers is ambiguous")
        .help("use `//` to round down, truncdiv to round toward zero, or cast one side to a float");
  }
  return apply(BinaryOp::div, a, b);
}

Expr power(nb::handle a, nb::handle b) { return call(Intrinsic::pow, to_operands({a, b})); }

/// A `te` tensor that is used as an array, whose own operators take the expression as a scalar.
bool is_whole_tensor(nb::handle value) {
  const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()) || nb::isinstance<Expr>(value);
  return !is_number && nb::getattr(value, "_is_whole", nb::none()).ptr() == Py_True;
}

/// Defines `__name__` and, unless Python mirrors the operator itself, `__rname__`.
void def_operator(nb::handle type, std::string_view name, bool is_reflected, auto make) {
  const auto define = [&](std::string_view prefix, bool swaps) {
    const std::string method = fmt::format("__{}{}__", prefix, name);
    nb::cpp_function_def(
        [make, swaps](nb::handle self, nb::handle other) -> Expr {
          if (!is_operand(other) || is_whole_tensor(other)) throw nb::next_overload();
          return swaps ? make(other, self) : make(self, other);
        },
        nb::scope(type), nb::name(method.c_str()), nb::is_method(), nb::is_operator(), kAtCaller);
  };
  define("", false);
  if (is_reflected) define("r", true);
}

void def_method(nb::handle type, const char* name, auto method, const auto&... extra) {
  nb::cpp_function_def(method, nb::scope(type), nb::name(name), nb::is_method(), kAtCaller, extra...);
}

/// The truth of `a == b` is whether they are the same expression, so that expressions can be keys and list members.
/// Traced code means their values, so there it is an error unless they are the same.
bool truth_of(const Expr& expr) {
  if (const auto* number = expr.as<IntImm>()) return number->value != 0;
  if (const auto* number = expr.as<FloatImm>()) return number->value != 0;
  if (const auto* node = expr.as<Binary>(); node && (node->op == BinaryOp::eq || node->op == BinaryOp::ne)) {
    if (identical(node->a, node->b)) return node->op == BinaryOp::eq;
    if (!nb::cast<bool>(nb::module_::import_("treadle._sites").attr("is_caller_traced")()))
      return node->op == BinaryOp::ne;
  }
  throw ProgramError("Python cannot branch on `{}`, which is only known at run time", expr)
      .help("use if_then_else, all and any; `a.same_as(b)` asks whether two expressions are one");
}

nb::int_ integer_of(const Expr& expr) {
  const auto* number = expr.as<IntImm>();
  if (!number) throw nb::type_error(fmt::format("`{}` is not an integer constant", expr).c_str());
  return number->type.is_unsigned() ? nb::int_(static_cast<uint64_t>(number->value)) : nb::int_(number->value);
}

std::pair<Expr, Expr> comparable(const Expr& value, nb::handle number) {
  const auto exact = PyFloat_Check(number.ptr()) ? std::optional(nb::cast<double>(number)) : std::nullopt;
  return te::comparable(value, to_expr(number), exact);
}

Expr compare(BinaryOp op, nb::handle a, nb::handle b) {
  Expr left = to_expr(a);
  Expr right = to_expr(b);
  if ((op == BinaryOp::eq || op == BinaryOp::ne) && !(left.type().is_number() && right.type().is_number())) {
    return boolean(identical(left, right) == (op == BinaryOp::eq));
  }
  const auto is_literal = [](nb::handle x) { return PyLong_CheckExact(x.ptr()) || PyFloat_CheckExact(x.ptr()); };
  if (is_literal(b)) {
    std::tie(left, right) = comparable(left, b);
  } else if (is_literal(a)) {
    std::tie(right, left) = comparable(right, a);
  } else {
    return apply(op, a, b);
  }
  return binary(op, left, right);
}

void bind_operators(nb::handle type) {
  using enum BinaryOp;
  constexpr std::pair<std::string_view, BinaryOp> kOperators[] = {{"add", add},
                                                                  {"sub", sub},
                                                                  {"mul", mul},
                                                                  {"floordiv", floor_div},
                                                                  {"mod", floor_mod},
                                                                  {"and", bit_and},
                                                                  {"or", bit_or},
                                                                  {"xor", bit_xor},
                                                                  {"lshift", shift_left},
                                                                  {"rshift", shift_right},
                                                                  {"lt", lt},
                                                                  {"le", le},
                                                                  {"gt", gt},
                                                                  {"ge", ge},
                                                                  {"eq", eq},
                                                                  {"ne", ne}};
  for (const auto& [name, row] : kOperators) {
    def_operator(type, name, !is_comparison(row), [op = row](nb::handle a, nb::handle b) {
      return is_comparison(op) ? compare(op, a, b) : apply(op, a, b);
    });
  }
  def_operator(type, "truediv", true, divide);
  def_operator(type, "pow", true, power);
  def_method(type, "__neg__", [](nb::handle self) { return -to_expr(self); });
  def_method(type, "__pos__", [](nb::handle self) { return to_expr(self); });
  def_method(type, "__abs__", [](nb::handle self) { return call(Intrinsic::abs, {to_expr(self)}); });
  def_method(type, "__invert__", [](nb::handle self) {
    const Expr value = to_expr(self);
    return value.type().is_bool() ? negation(value) : call(Intrinsic::bitwise_not, {value});
  });
  def_method(type, "__bool__", [](nb::handle self) { return truth_of(to_expr(self)); });
  def_method(type, "__hash__", [](nb::handle self) {
    const Expr value = to_expr(self);
    return value.as<IntImm>() ? nb::hash(integer_of(value)) : static_cast<Py_hash_t>(value.hash() >> 1U);
  });
  def_method(
      type, "astype", [](nb::handle self, nb::handle dtype) { return to_expr(self, to_data_type(dtype)); }, "dtype"_a);
}

/// `stop - start`, without the terms that they share.
Expr extent_between(const Expr& start, const Expr& stop) {
  if (is_constant(start, 0)) return stop;
  if (const auto* sum = stop.as<Binary>(); sum && sum->op == BinaryOp::add && identical(sum->a, start)) return sum->b;
  return Analyzer(Arithmetic::indices).simplify(stop - start);
}

/// The type in which the ends of a range meet. A Python integer takes the type of the other end.
std::pair<Expr, Expr> to_ends(nb::handle start, nb::handle stop) {
  const Expr first = to_expr(start);
  const Expr last = to_expr(stop);
  require_integer(first, "the start of a range");
  require_integer(last, "the end of a range");
  const DataType type = is_constant(first, 0) ? last.type() : promoted(first.type(), last.type());
  return {cast(type, first), cast(type, last)};
}

Range to_range(nb::handle index, const Expr& size) {
  if (!nb::isinstance<nb::slice>(index)) {
    const Expr point = to_expr(index);
    if (const auto* ramp = point.as<Ramp>(); ramp && is_constant(ramp->stride, 1)) {
      return {ramp->base, constant(ramp->base.type(), ramp->lanes)};
    }
    require_integer(point, "an index of a region");
    return {point, constant(point.type(), 1)};
  }
  const nb::object start = index.attr("start");
  const nb::object stop = index.attr("stop");
  const auto [first, last] = to_ends(start.is_none() ? nb::int_(0) : start, stop.is_none() ? nb::cast(size) : stop);
  return {first, extent_between(first, last)};
}

/// The vector index that covers `range`, or its one element.
Expr index_over(const Range& range, const Expr& step) {
  const Expr length = ceil_div(range.extent, step);
  const auto count = as_int(length);
  if (!count || *count < 1 || *count > kMaxLanes) {
    throw ProgramError("a slice that is used as a value needs a constant length from 1 to {}, not `{}`", kMaxLanes,
                       length);
  }
  return *count == 1 ? range.min : Ramp{range.min, cast(range.min.type(), step), static_cast<int>(*count)};
}

Expr load_of(const Region& region) {
  std::vector<Expr> indices;
  for (const Range& range : region.ranges) indices.push_back(index_over(range, constant(range.extent.type(), 1)));
  return Load{region.buffer, std::move(indices)};
}

/// A load, or a region if any index is a slice without a step.
nb::object subscript(const Buffer& buffer, nb::handle key) {
  const bool is_several = nb::isinstance<nb::tuple>(key) || nb::isinstance<nb::list>(key);
  const nb::tuple keys = is_several ? nb::tuple(key) : nb::make_tuple(key);
  if (keys.size() != buffer.rank()) {
    throw ProgramError("`{}` has {} axes, but is given {} indices", buffer, buffer.rank(), keys.size());
  }
  bool is_region = false;
  std::vector<Expr> indices(keys.size());
  for (size_t axis = 0; axis < keys.size(); ++axis) {
    const nb::handle index = keys[axis];
    if (!nb::isinstance<nb::slice>(index)) {
      indices[axis] = to_expr(index);
    } else if (const nb::object step = index.attr("step"); step.is_none()) {
      is_region = true;
    } else {
      te::check_right_operand(BinaryOp::floor_div, buffer->shape[axis], to_expr(step));
      indices[axis] = index_over(to_range(index, buffer->shape[axis]), to_expr(step));
    }
  }
  if (!is_region) return nb::cast(Expr(Load{buffer, std::move(indices)}));
  Region region{buffer};
  for (size_t axis = 0; axis < keys.size(); ++axis) {
    const nb::object index = indices[axis] ? nb::cast(indices[axis]) : nb::borrow(keys[axis]);
    region.ranges.push_back(to_range(index, buffer->shape[axis]));
  }
  return nb::cast(std::move(region));
}

/// The elements that a buffer, a slice of one or a load covers.
Region to_region(nb::handle value) {
  if (nb::isinstance<Region>(value)) return nb::cast<Region>(value);
  if (nb::isinstance<Buffer>(value)) {
    Region region{nb::cast<Buffer>(value)};
    for (const Expr& extent : region.buffer->shape) region.ranges.push_back({constant(extent.type(), 0), extent});
    return region;
  }
  const Expr expr = to_expr(value);
  const auto* load = expr.as<Load>();
  if (!load) throw ProgramError("expected a part of a buffer, such as `A[i, 0:4]`, not `{}`", expr);
  Region region{load->buffer};
  for (const Expr& index : load->indices) region.ranges.push_back(to_range(nb::cast(index), {}));
  return region;
}

void bind_buffers(nb::module_& module, nb::handle expr_like) {
  nb::class_<Buffer>(module, "Buffer", "A typed, shaped view of storage.")
      .def(
          "__init__",
          [](Buffer* self, nb::handle shape, nb::handle dtype, const std::string& name, const std::optional<Var>& data,
             nb::handle strides, nb::handle offset, const std::string& scope, int alignment, bool is_exclusive,
             const Layout* layout, nb::handle peer) {
            new (self) Buffer({.name = name,
                               .type = to_data_type(dtype),
                               .shape = to_exprs(shape),
                               .scope = parse_scope(scope),
                               .strides = to_exprs(strides),
                               .offset = to_expr(offset),
                               .data = data.value_or(Var()),
                               .alignment = alignment,
                               .is_exclusive = is_exclusive,
                               .layout = layout ? std::make_shared<const Layout>(*layout) : nullptr,
                               .peer = peer.is_none() ? Expr() : to_expr(peer)});
          },
          "shape"_a, "dtype"_a = "float32", "name"_a = "buffer", "data"_a = nb::none(), "strides"_a = nb::tuple(),
          "elem_offset"_a = 0, "scope"_a = "global", "data_alignment"_a = 0, "exclusive"_a = false,
          "layout"_a.none() = nb::none(), "peer"_a = nb::none(), kAtCaller)
      .def_prop_ro("name", [](const Buffer& self) { return self->name; })
      .def_prop_ro("dtype", [](const Buffer& self) { return to_string(self->type); })
      .def_prop_ro("shape", [](const Buffer& self) { return as_tuple(self->shape); })
      .def_prop_ro("strides", [](const Buffer& self) { return as_tuple(self->strides); })
      .def_prop_ro("elem_offset", [](const Buffer& self) { return self->offset ? self->offset : constant(kInt32, 0); })
      .def_prop_ro("data", [](const Buffer& self) { return self->data; })
      .def_prop_ro("data_alignment", [](const Buffer& self) { return self->alignment; })
      .def_prop_ro("layout",
                   [](const Buffer& self) { return self->layout ? std::optional(*self->layout) : std::nullopt; })
      .def_prop_ro("peer", [](const Buffer& self) { return self->peer ? std::optional(self->peer) : std::nullopt; })
      .def("scope", [](const Buffer& self) { return to_string(self->scope); })
      .def(
          "same_as", [](const Buffer& self, const Buffer& other) { return self == other; }, "other"_a)
      .def("__getitem__", subscript, "indices"_a, kAtCaller,
           nb::sig("def __getitem__(self, indices: object, /) -> typing.Any"))
      .def(
          "__eq__",
          [](const Buffer& self, nb::handle other) {
            return nb::isinstance<Buffer>(other) && self == nb::cast<const Buffer&>(other);
          },
          "other"_a.none())
      .def("__hash__", &Buffer::serial)
      .def("__repr__", [](const Buffer& self) { return self->name; })
      .attr("__iter__") = nb::none();  // or Python would index it for ever

  nb::class_<Region>(module, "BufferRegion", expr_like, "A box of a buffer. As a value, it is a vector load.")
      .def(
          "__init__", [](Region* self, nb::handle part) { new (self) Region(to_region(part)); }, "part"_a, kAtCaller)
      .def_ro("buffer", &Region::buffer)
      .def_prop_ro("ranges",
                   [](const Region& self) {
                     std::vector<std::tuple<Expr, Expr>> ranges;
                     for (const Range& range : self.ranges) ranges.emplace_back(range.min, range.extent);
                     return ranges;
                   })
      .def("_as_expr", load_of, kAtCaller);
}

void bind_functions(nb::module_& module) {
  module.def("convert", [](nb::handle value) { return to_expr(value); }, "value"_a.none(), kAtCaller);
  module.def("to_operands", to_operands, "values"_a, kAtCaller);
  module.def(
      "cast", [](nb::handle value, nb::handle dtype) { return to_expr(value, to_data_type(dtype)); }, "value"_a.none(),
      "dtype"_a.none(), kAtCaller);
  module.def(
      "reinterpret",
      [](nb::handle dtype, nb::handle value) { return reinterpret(to_data_type(dtype), to_expr(value)); }, "dtype"_a,
      "value"_a, kAtCaller);
  module.def("min_value", [](nb::handle dtype) { return min_value(to_data_type(dtype)); }, "dtype"_a, kAtCaller);
  module.def("max_value", [](nb::handle dtype) { return max_value(to_data_type(dtype)); }, "dtype"_a, kAtCaller);
  module.def(
      "promoted", [](nb::handle a, nb::handle b) { return to_string(promoted(to_data_type(a), to_data_type(b))); },
      "a"_a, "b"_a, kAtCaller);
  module.def(
      "binary", [](const std::string& op, nb::handle a, nb::handle b) { return apply(parse_operator(op), a, b); },
      "op"_a, "a"_a.none(), "b"_a.none(), kAtCaller);
  module.def(
      "compare", [](const std::string& op, nb::handle a, nb::handle b) { return compare(parse_operator(op), a, b); },
      "op"_a, "a"_a, "b"_a, kAtCaller);
  module.def("negation", [](nb::handle value) { return negation(to_expr(value)); }, "value"_a.none(), kAtCaller);
  module.def(
      "ceil_div",
      [](nb::handle a, nb::handle b) {
        te::check_right_operand(BinaryOp::floor_div, to_expr(a), to_expr(b));
        return ceil_div(to_expr(a), to_expr(b));
      },
      "a"_a, "b"_a, kAtCaller);
  module.def(
      "select",
      [](nb::handle condition, nb::handle then, nb::handle otherwise, bool is_lazy) {
        const std::vector<Expr> sides = to_operands({then, otherwise});
        return (is_lazy ? if_then_else : select)(to_expr(condition), sides[0], sides[1]);
      },
      "condition"_a.none(), "then"_a.none(), "otherwise"_a.none(), "is_lazy"_a, kAtCaller);
  module.def(
      "call",
      [](const std::string& name, const std::vector<nb::handle>& operands) {
        return call(parse_intrinsic(name), to_operands(operands));
      },
      "name"_a, "operands"_a, kAtCaller);
  module.def("lanewise_intrinsics", [] {
    std::vector<std::string> names;
    for (const IntrinsicInfo& row : all_intrinsics()) {
      if (row.is_lanewise()) names.emplace_back(row.name);
    }
    return names;
  });
  module.def("gpu_intrinsics", [] {
    std::vector<std::string> names;
    for (const IntrinsicInfo& row : all_intrinsics()) {
      if (row.runs_on == RunsOn::gpu) names.emplace_back(row.name);
    }
    return names;
  });
  module.def(
      "range_between",
      [](nb::handle start, nb::handle stop) {
        const auto [first, last] = to_ends(start, stop);
        return std::tuple(first, extent_between(first, last));
      },
      "start"_a.none(), "stop"_a.none(), kAtCaller, "The start and the extent, in one type.");
}

}  // namespace

void bind_expressions(nb::module_& module) {
  const nb::object expr_like = module.attr("ExprLike");
  nb::class_<Expr> expr(module, "Expr", expr_like, "An immutable expression.");
  const nb::class_<Term, Expr> term(module, "Term", "An expression that is not a variable.");
  nb::class_<Var, Expr>(module, "Var", "A variable. Two are the same only if they are one object or its copies.")
      .def(
          "__init__",
          [](Var* self, const std::string& name, nb::handle dtype) { new (self) Var(name, to_data_type(dtype)); },
          "name"_a, "dtype"_a = "int32", kAtCaller)
      .def_prop_ro("name", &Var::name);
  expr.def_prop_ro("dtype", [](const Expr& self) { return to_string(self.type()); })
      .def_prop_ro("_is_pure", [](const Expr& self) { return self.effect() == Effect::none; })
      .def_prop_ro("_writes", [](const Expr& self) { return self.effect() == Effect::writes; })
      .def("same_as", &Expr::same_as, "other"_a)
      .def("__index__", integer_of)
      .def("__float__",
           [](const Expr& self) {
             const auto* number = self.as<FloatImm>();
             return number ? nb::float_(number->value) : nb::float_(integer_of(self));
           })
      .def("__repr__", [](const Expr& self) { return to_string(self); });
  bind_operators(expr_like);
  bind_buffers(module, expr_like);
  bind_functions(module);
}

}  // namespace treadle::python
