#include "values.h"

#include <algorithm>
#include <cmath>

#include "ir/operators.h"

namespace treadle::python {

using namespace nb::literals;

namespace {

constexpr int kMaxAttributeDepth = 32;

/// The base class of whatever has the operators of an expression.
struct ExprLike {};

std::string class_of(nb::handle value) { return nb::cast<std::string>(value.type().attr("__name__")); }

bool is_sequence(nb::handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

/// `value` as a Python bool, int or float, or a null object if it is not a number.
nb::object as_number(nb::handle value) {
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) return nb::borrow(value);
  if (nb::isinstance<ExprLike>(value) || value.is_type()) return {};
  const bool is_numpy_scalar = nb::getattr(value, "ndim", nb::none()).equal(nb::int_(0)) && nb::hasattr(value, "item");
  return is_numpy_scalar ? as_number(value.attr("item")()) : nb::object();
}

Expr literal(nb::handle number) {
  if (PyBool_Check(number.ptr())) return boolean(number.ptr() == Py_True);
  if (PyFloat_Check(number.ptr())) {
    const double value = PyFloat_AsDouble(number.ptr());
    const bool overflows = std::isfinite(value) && std::isinf(round_to(kFloat32, value));
    return FloatImm{overflows ? kFloat64 : kFloat32, value};
  }
  if (int64_t value = 0; nb::try_cast(number, value)) {
    return IntImm{wrap_to(kInt32, value) == value ? kInt32 : kInt64, value};
  }
  if (uint64_t value = 0; nb::try_cast(number, value)) return IntImm{kUInt64, static_cast<int64_t>(value)};
  throw ProgramError("this integer does not fit in 64 bits");
}

Attribute to_attribute(nb::handle value, int depth) {
  if (nb::isinstance<nb::str>(value)) return {text_of(value)};
  if (is_sequence(value) && depth < kMaxAttributeDepth) {
    std::vector<Attribute> items;
    for (const nb::handle item : value) items.push_back(to_attribute(item, depth + 1));
    return {std::move(items)};
  }
  if (const nb::object number = as_number(value); number && PyFloat_Check(number.ptr())) {
    return {nb::cast<double>(number)};
  }
  if (is_operand(value)) {
    const Expr expr = to_expr(value);
    if (const auto number = as_int(expr)) return {*number};
    if (const auto* number = expr.as<FloatImm>()) return {number->value};
    if (const auto* text = expr.as<StringImm>()) return {text->value};
    throw ProgramError("an attribute must be a constant that fits in an int64 or a float64, and `{}` is not", expr);
  }
  if (value.type().is(nb::getattr(nb::module_::import_("treadle"), "Target", nb::none()))) {
    return {text_of(value)};
  }
  throw ProgramError("an attribute cannot be a {}", class_of(value)).help("use a number, a string, or a list of them");
}

Site caller_site() { return nb::cast<Site>(nb::module_::import_("treadle._sites").attr("caller_site")()); }

/// A `SiteScope` for `with`, whose site may be moved while it is current.
struct MovableScope {
  Site site;
  std::shared_ptr<const SourceFile> file;
  std::optional<SiteScope> scope;
};

void bind_sites(nb::module_& module) {
  nb::class_<Site>(module, "Site", "A place in a source file.")
      .def(nb::init<>())
      .def(
          "__init__",
          [](Site* self, const nb::bytes& path, const nb::bytes& text) {
            const SourceFile file{{path.c_str(), path.size()}, {text.c_str(), text.size()}};
            new (self) Site{std::make_shared<const SourceFile>(file), 1};
          },
          "path"_a, "text"_a)
      .def(
          "at", [](const Site& self, int line, int column, int end) { return Site{self.file, line, column, end}; },
          "line"_a, "column"_a = 0, "end_column"_a = 0, "Another place in the same file.")
      .def_prop_ro("path", [](const Site& self) { return self ? self.file->path : ""; })
      .def_ro("line", &Site::line)
      .def_ro("column", &Site::column)
      .def("__str__", [](const Site& self) { return to_string(self); });

  nb::class_<MovableScope>(module, "SiteScope", "Makes a site current in a `with`: by default, the user's line.")
      .def(
          "__init__",
          [](MovableScope* self, const std::optional<Site>& site) {
            const AtCaller caller;
            const Site& start = site ? *site : current_site();
            new (self) MovableScope{start, start.file};
          },
          "site"_a = nb::none())
      .def(
          "__enter__",
          [](MovableScope& self) -> MovableScope& {
            self.scope.emplace(self.site);
            return self;
          },
          nb::rv_policy::none)
      .def(
          "__exit__", [](MovableScope& self, const nb::args&) { self.scope.reset(); },
          nb::sig("def __exit__(self, *details: object) -> None"))
      .def(
          "move", [](MovableScope& self, int line, int column, int end) { self.site = {self.file, line, column, end}; },
          "line"_a, "column"_a, "end_column"_a)
      .def(
          "release", [](MovableScope& self) { self.site = {}; }, "Follows the user's Python frames until it is moved.");

  const nb::call_guard<AtCaller> at_caller;
  module.def("current_site", [] { return current_site(); }, at_caller);
  module.def(
      "describe_error",
      [](const std::string& reason, const std::string& help) -> std::string {
        return help.empty() ? ProgramError("{}", reason).what() : ProgramError("{}", reason).help("{}", help).what();
      },
      "reason"_a, "help"_a, at_caller, "The text of an error at the current site.");
}

}  // namespace

std::string text_of(nb::handle value) {
  if (std::string text; nb::try_cast(nb::str(value), text)) return text;
  throw ProgramError("{} is not valid Unicode", nb::repr(value).c_str());
}

bool is_operand(nb::handle value) { return nb::isinstance<ExprLike>(value) || as_number(value); }

Expr to_expr(nb::handle value) {
  if (nb::isinstance<Expr>(value)) return nb::cast<const Expr&>(value);
  if (const nb::object number = as_number(value)) return literal(number);
  if (nb::isinstance<ExprLike>(value)) return to_expr(value.attr("_as_expr")());
  if (nb::isinstance<nb::str>(value)) return StringImm{text_of(value)};
  if (nb::isinstance<Buffer>(value)) {
    throw ProgramError("`{}` is a whole buffer, not a value", nb::cast<const Buffer&>(value)).help("index it");
  }
  throw ProgramError("expected a number or an expression, not {}", value.is_none() ? "None" : "a " + class_of(value));
}

Expr to_expr(nb::handle value, DataType type) {
  const nb::object number = as_number(value);
  if (number && PyFloat_Check(number.ptr())) return float_constant(type, nb::cast<double>(number));
  return cast(type, to_expr(value));
}

std::vector<Expr> to_exprs(nb::handle values) {
  if (is_operand(values) || nb::isinstance<nb::str>(values) || !nb::isinstance<nb::iterable>(values)) {
    return {to_expr(values)};
  }
  std::vector<Expr> exprs;
  for (const nb::handle value : values) exprs.push_back(to_expr(value));
  return exprs;
}

std::vector<Expr> to_operands(const std::vector<nb::handle>& values) {
  std::vector<Expr> operands;
  operands.reserve(values.size());
  for (const nb::handle value : values) operands.push_back(to_expr(value));
  if (std::ranges::any_of(operands, [](const Expr& operand) { return operand.type().element() == kFloat64; })) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (operands[i].as<FloatImm>() && as_number(values[i])) operands[i] = to_expr(values[i], kFloat64);
    }
  }
  return operands;
}

DataType to_data_type(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return DataType::parse(text_of(value));
  if (!is_operand(value)) {
    // A NumPy dtype and a script type have a name; NumPy's scalar types are classes.
    const nb::object name = nb::getattr(value, value.is_type() ? "__name__" : "name", nb::none());
    if (nb::isinstance<nb::str>(name)) return to_data_type(name);
  }
  throw ProgramError("expected a data type such as \"float32\", not a {}", class_of(value));
}

Attribute to_attribute(nb::handle value) { return to_attribute(value, 0); }

nb::object from_attribute(const Attribute& attribute) {
  const auto* items = std::get_if<std::vector<Attribute>>(&attribute.value);
  if (const auto* number = std::get_if<int64_t>(&attribute.value)) return nb::int_(*number);
  if (const auto* number = std::get_if<double>(&attribute.value)) return nb::float_(*number);
  if (!items) return nb::cast(std::get<std::string>(attribute.value));
  nb::list list;
  for (const Attribute& item : *items) list.append(from_attribute(item));
  return list;
}

nb::dict from_attributes(const Attributes& attributes) {
  nb::dict dict;
  for (const auto& [key, value] : attributes) dict[nb::cast(key)] = from_attribute(value);
  return dict;
}

AtCaller::AtCaller() : site_(current_site() ? Site() : caller_site()), scope_(site_) {}

void bind_values(nb::module_& module) {
  bind_sites(module);
  nb::class_<ExprLike>(module, "ExprLike", "Has the operators of an expression. A subclass defines `_as_expr()`.")
      .def(nb::init<>())
      .attr("__array_ufunc__") = nb::none();  // so that a NumPy scalar on the left defers to us
  module.def(
      "data_type", [](nb::handle type) { return to_string(to_data_type(type)); }, "dtype"_a.none(),
      nb::call_guard<AtCaller>(), "The usual name of a data type.");
  module.def(
      "lanes_of", [](nb::handle type) -> int { return to_data_type(type).lanes; }, "dtype"_a,
      nb::call_guard<AtCaller>());
  module.def(
      "bytes_of", [](nb::handle type) { return to_data_type(type).bytes(); }, "dtype"_a, nb::call_guard<AtCaller>());
}

}  // namespace treadle::python
