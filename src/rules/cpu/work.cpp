#include "rules/cpu/work.h"

#include <bit>

#include "ir/code_size.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/flat_buffers.h"
#include "rules/matrix_operand.h"

namespace treadle {
namespace {

constexpr int kMostLanes = 64;

/// A map that computes `values`, for the questions that maps answer.
Map map_of(const std::vector<Expr>& values, const std::vector<Axis>& axes, Analyzer& analyzer) {
  Map map{.axes = axes};
  BufferFlattener flat;
  for (const Expr& value : values) {
    const Expr simple = rewrite(flat(value), [&](const Load& load) -> std::optional<Expr> {
      return Load{load.buffer, {analyzer.simplify(load.indices[0])}, load.mask};
    });
    map.stores.push_back({local_array("value", value.type(), int64(1)), {int64(0)}, simple});
    map.sites.push_back(current_site());
  }
  return map;
}

}  // namespace

double bytes_along(const Axis& axis, const std::vector<Expr>& values, const std::vector<Axis>& axes,
                   Analyzer& analyzer) {
  double total = 0;
  for (const Expr& load : loads_of(map_of(values, axes, analyzer))) {
    if (!pace_of(load.as<Load>()->indices[0], axis, analyzer).is_contiguous()) continue;
    double bytes = load.type().bytes();
    for (const Axis& each : axes) bytes *= uses(load, each.var) ? static_cast<double>(likely_size(each.extent)) : 1;
    total += bytes;
  }
  return total;
}

int lanes_along(const Axis& axis, const std::vector<Expr>& values, DataType type, int registers, const Target& target,
                Analyzer& analyzer) {
  const Map map = map_of(values, {axis}, analyzer);
  const int widest = std::min(registers * target.vector_bytes / type.bytes(), kMostLanes);
  const int64_t room = std::max<int64_t>(kLargeCodeSize / code_size(stores_at(map, {})), 1);
  int64_t lanes = useful_lanes(map, axis, std::min<int64_t>(widest, std::bit_floor<uint64_t>(room)), analyzer);
  int64_t packing = INT64_MAX;
  for (const Expr& load : loads_of(map)) {
    const Pace pace = pace_of(load.as<Load>()->indices[0], axis, analyzer);
    if (pace.group > 1 && pace.is_contiguous()) packing = std::min(packing, pace.group);
  }
  if (packing <= 2 * lanes && packing % lanes != 0) lanes = std::max<int64_t>(lanes / packing, 1) * packing;
  return static_cast<int>(lanes);
}

double cycles_of(const std::vector<Expr>& values) {
  constexpr double kLoadedByte = 1.0 / 16;
  constexpr double kCall = 1;
  double cycles = kLoadedByte;
  for (const Expr& value : values) {
    walk(
        value, [&](const Load& load) { cycles += kLoadedByte * load.buffer->type.bytes(); },
        [&](const Call&) { cycles += kCall; });
  }
  return cycles;
}

Stmt in_tasks(const std::vector<Axis>& grid, const Expr& cycles, const std::vector<Buffer>& scratch, const Stmt& body) {
  const Expr count = point_count(grid);
  const Expr share = maximum(minimum(tiles_of(int64(kLeastTaskCycles), maximum(cycles, 1)), count), 1);
  const Var task("task", kInt64);
  const Var item("item", kInt64);
  const VarMap<Expr> point = point_at(grid, task * share + item);
  VarMap<Expr> names;
  for (const Axis& axis : grid) names[axis.var] = Var(axis.var.name(), kInt64);
  Stmt result = fresh_copy(body, names);
  for (const Axis& axis : grid) result = Let{Var::from(names[axis.var]), point.at(axis.var), result};
  result = For{item, minimum(count - task * share, share), result};
  for (const Buffer& buffer : scratch) result = Allocate{buffer, result};
  const Expr tasks = tiles_of(count, share);
  return For{task, tasks, result, is_true(le(tasks, 1)) ? LoopKind::serial : LoopKind::parallel};
}

Buffer local_array(std::string name, DataType type, const Expr& size) {
  return Buffer({.name = std::move(name), .type = type, .shape = {size}, .scope = Scope::local});
}

}  // namespace treadle
