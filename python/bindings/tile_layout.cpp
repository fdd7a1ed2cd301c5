// The C++ form of a tile's layout. treadle.script.layout has the classes that users write.

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/tile_layouts.h"
#include "values.h"

namespace treadle::python {
namespace {

using namespace nb::literals;

using Shape = std::vector<int64_t>;
using Rows = std::vector<std::tuple<int64_t, int64_t, bool>>;

std::vector<Digit> digits_of(const Rows& rows) {
  std::vector<Digit> digits;
  for (const auto& [extent, stride, picks_thread] : rows) digits.push_back({extent, stride, picks_thread});
  return digits;
}

Rows rows_of(const std::vector<Digit>& digits) {
  Rows rows;
  for (const Digit& digit : digits) rows.emplace_back(digit.extent, digit.stride, digit.picks_thread);
  return rows;
}

}  // namespace

void bind_tile_layout(nb::module_& module) {
  nb::class_<Layout>(module, "Layout", "Where the elements of a tile lie.")
      .def(
          "__init__",
          [](Layout* self, const Rows& digits, const Rows& replicas, int64_t offset, int64_t first_thread,
             const std::string& group, std::tuple<int, int, int> swizzle) {
            Layout layout{digits_of(digits), digits_of(replicas),       offset,
                          first_thread,      parse_thread_group(group), std::make_from_tuple<Swizzle>(swizzle)};
            check_layout(layout);
            new (self) Layout(std::move(layout));
          },
          "digits"_a, "replicas"_a, "offset"_a, "first_thread"_a, "group"_a, "swizzle"_a, nb::call_guard<AtCaller>())
      .def_prop_ro("_digits", [](const Layout& self) { return rows_of(self.digits); })
      .def_prop_ro("_replicas", [](const Layout& self) { return rows_of(self.replicas); })
      .def_ro("_offset", &Layout::offset)
      .def_ro("_first_thread", &Layout::first_thread)
      .def_prop_ro("_group", [](const Layout& self) { return to_string(self.group); })
      .def_prop_ro("_swizzle",
                   [](const Layout& self) {
                     return std::tuple(self.swizzle.kept_bits, self.swizzle.bits, self.swizzle.distance);
                   })
      .def("_span", &Layout::span, "size"_a)
      .def(
          "_with_axes",
          [](const Layout& self, const Shape& shape, const std::vector<int>& axes) {
            return with_axes(self, shape, axes);
          },
          "shape"_a, "axes"_a, nb::call_guard<AtCaller>())
      .def(
          "__eq__",
          [](const Layout& self, nb::handle other) {
            return nb::isinstance<Layout>(other) && self == nb::cast<const Layout&>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Layout& self) { return std::hash<std::string>()(to_string(self)); })
      .def("__repr__", [](const Layout& self) { return to_string(self); });
  module.def(
      "mma_layout", [](const Shape& shape, nb::handle dtype) { return mma_layout(shape, to_data_type(dtype)); },
      "shape"_a, "dtype"_a, nb::call_guard<AtCaller>());
  module.def(
      "accumulator_layout",
      [](int64_t rows, int64_t columns, int64_t warp_rows, int64_t warp_columns, const std::string& group) {
        return accumulator_layout(rows, columns, warp_rows, warp_columns, parse_thread_group(group));
      },
      "rows"_a, "columns"_a, "warp_rows"_a, "warp_columns"_a, "group"_a, nb::call_guard<AtCaller>());
}

}  // namespace treadle::python
