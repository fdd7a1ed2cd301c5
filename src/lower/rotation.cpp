#include "lower/rotation.h"

#include <algorithm>
#include <functional>

#include "arith/coverage.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

constexpr int64_t kMostCopies = 16;

/// What `copy` is for each remainder of its counter by `count`. Empty unless that decides it.
std::vector<int64_t> cycle_of(const Expr& copy, const Var& counter, const Expr& extent, int64_t count,
                              Analyzer& analyzer) {
  const Var round("round", counter.type());
  analyzer.bind_range(round, tiles_of(extent, count));
  std::vector<int64_t> copies;
  for (int64_t remainder = 0; remainder < count; ++remainder) {
    const auto known = as_int(analyzer.simplify(substitute(copy, {{counter, round * count + remainder}})));
    if (!known) return {};
    copies.push_back(*known);
  }
  return copies;
}

}  // namespace

bool Rotation::is_apart_from(const Rotation& other) const {
  return counter && counter == other.counter && std::ranges::equal(copies, other.copies, std::not_equal_to());
}

void Rotation::advance(const Var& var) {
  if (counter && counter == var) std::ranges::rotate(copies, copies.begin() + 1);
}

Rotation rotation_of(const Buffer& buffer, const Expr& index, const Surroundings& place, Analyzer& analyzer) {
  const int64_t size = buffer->former_strides.size() > 1 ? buffer->former_strides[0] : 0;
  const int64_t count = size > 0 ? (as_int(buffer->shape[0]).value_or(0) + size - 1) / size : 0;
  if (count < 2 || count > kMostCopies || index.effect() != Effect::none) return {};
  if (index.type().is_vector() && !index.as<Ramp>()) return {};

  const VarSet used = variables_in(index);
  for (const auto& [counter, extent] : place.counters) {
    if (!used.contains(counter)) continue;
    VarMap<Expr> at_start;
    for (const Var& var : used) at_start[var] = var == counter ? Expr(var) : constant(var.type(), 0);
    const Expr copy = analyzer.simplify(floor_div(substitute(extract_lane(index, 0), at_start), size));
    const auto is_in_copy = [&](int lane) {
      const Expr position = analyzer.simplify(extract_lane(index, lane) - copy * size);
      return analyzer.bounds(position).min >= 0 && greatest_under(place.guard, position, analyzer) < size;
    };
    if (!uses(copy, counter) || !is_in_copy(0) || !is_in_copy(index.type().lanes - 1)) continue;
    std::vector<int64_t> copies = cycle_of(copy, counter, extent, count, analyzer);
    if (!copies.empty()) return {counter, std::move(copies)};
  }
  return {};
}

}  // namespace treadle
