#include "lower/rotation.h"

#include <algorithm>
#include <functional>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

constexpr int64_t kMostCopies = 16;

}  // namespace

bool Rotation::is_apart_from(const Rotation& other) const {
  return counter && counter == other.counter && std::ranges::equal(copies, other.copies, std::not_equal_to());
}

void Rotation::advance(const Var& var) {
  if (counter && counter == var) std::ranges::rotate(copies, copies.begin() + 1);
}

Rotation rotation_of(const Buffer& buffer, const Expr& index, const VarMap<Expr>& counters, Analyzer& analyzer) {
  const int64_t size = buffer->former_strides.size() > 1 ? buffer->former_strides[0] : 0;
  const int64_t count = size > 0 ? (as_int(buffer->shape[0]).value_or(0) + size - 1) / size : 0;
  if (count < 2 || count > kMostCopies) return {};

  const auto copy_of = [&](int lane) { return analyzer.simplify(floor_div(extract_lane(index, lane), size)); };
  if (index.type().is_vector() && !index.as<Ramp>()) return {};
  const Expr copy = copy_of(0);
  const VarSet used = variables_in(copy);
  if (used.size() != 1 || !counters.contains(*used.begin()) || copy.effect() != Effect::none) return {};
  if (index.type().is_vector() && !identical(copy, copy_of(index.type().lanes - 1))) return {};

  Rotation rotation{*used.begin()};
  const Var round("round", rotation.counter.type());
  analyzer.bind_range(round, tiles_of(counters.at(rotation.counter), count));
  for (int64_t remainder = 0; remainder < count; ++remainder) {
    const auto known = as_int(analyzer.simplify(substitute(copy, {{rotation.counter, round * count + remainder}})));
    if (!known) return {};
    rotation.copies.push_back(*known);
  }
  return rotation;
}

}  // namespace treadle
