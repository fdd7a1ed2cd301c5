// Python values as IR, and the user's line as the current site. Every file that binds IR types includes this.

#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings.h"
#include "ir/function.h"

namespace treadle::python {

/// The Python class of any expression but a variable. Were that `Expr` itself, Python would let its subclass `Var`
/// go first, and turn `i + 1 < n` into `n > i + 1`.
struct Term : Expr {};

}  // namespace treadle::python

/// An `Expr` reaches Python as a `Var` or a `Term`.
template <>
struct nanobind::detail::type_hook<treadle::Expr> {
  static const std::type_info* get(treadle::Expr* expr) {
    return expr && expr->as<treadle::Variable>() ? &typeid(treadle::Var) : &typeid(treadle::python::Term);
  }
};

namespace treadle::python {

/// `str(value)`. Throws ProgramError if that is not valid Unicode.
std::string text_of(nb::handle value);

/// Whether `to_expr` takes `value` as a number: it is an `ExprLike`, or a Python or NumPy scalar.
bool is_operand(nb::handle value);

/// An int becomes int32 and a float float32, unless they need 64 bits. An `ExprLike` is asked for `_as_expr()`.
Expr to_expr(nb::handle value);
/// `value` cast to `type`. A Python number is rounded only once.
Expr to_expr(nb::handle value, DataType type);
/// Each item of a sequence, or one value alone.
std::vector<Expr> to_exprs(nb::handle values);
/// Values that are about to be promoted together. A Python float keeps all its digits if any of them is a float64.
std::vector<Expr> to_operands(const std::vector<nb::handle>& values);

/// Takes a name, a NumPy type, or a script type such as `T.float32`.
DataType to_data_type(nb::handle value);

Attribute to_attribute(nb::handle value);
nb::object from_attribute(const Attribute& attribute);
nb::dict from_attributes(const Attributes& attributes);

/// Makes the first Python frame outside the treadle package the current site, unless there is one already.
/// Bind with `nb::call_guard<AtCaller>()`. Python code writes `with _core.SiteScope():` for the same effect.
class AtCaller {
 public:
  AtCaller();

 private:
  Site site_;
  SiteScope scope_;
};

}  // namespace treadle::python
