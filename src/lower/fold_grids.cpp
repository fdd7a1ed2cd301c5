// Some GPUs allow only 65,535 blocks along blockIdx.x. A grid that may be longer is laid out in rows, along an axis
// that the kernel does not use.
//
//                                   rows = ceildiv(n, 65535);  width = ceildiv(n, rows)
//   with kernel():                  with kernel():
//     b = cta_id([n])        =>       column, row = cta_id([width, rows])
//     ...                             if column < n - row * width:
//                                       b = row * width + column
//                                       ...
//
// Needs: narrowed indices, so that what is known of `b` has served its purpose.

#include <algorithm>

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/passes.h"

namespace treadle {
namespace {

std::optional<Stmt> fold(Launch launch, const Target& target, Analyzer& analyzer) {
  const auto find = [&](ThreadAxis axis) { return std::ranges::find(launch.indices, axis, &ThreadIndex::axis); };
  const auto along_x = find(ThreadAxis::block_x);
  const ThreadAxis spare =
      find(ThreadAxis::block_y) == launch.indices.end() ? ThreadAxis::block_y : ThreadAxis::block_z;
  if (along_x == launch.indices.end() || find(spare) != launch.indices.end()) return std::nullopt;
  if (analyzer.bounds(along_x->extent).max <= target.max_grid[0]) return std::nullopt;

  const DataType type = along_x->var.type();
  const auto parts = [](const Expr& count, const Expr& size) { return binary(BinaryOp::div, count - 1, size) + 1; };
  std::vector<Let> on_host;
  const auto named = [&](const char* name, const Expr& value) -> Expr {
    return as_int(value) ? value : on_host.emplace_back(Let{Var(name, type), value}).var;
  };
  const Expr blocks = named("blocks", maximum(cast(type, along_x->extent), 0));
  const Expr rows = named("grid_rows", maximum(parts(blocks, constant(type, target.max_grid[0])), 1));
  const Expr width = named("grid_width", minimum(parts(blocks, rows), blocks));

  const Var column("grid_column", type);
  const Var row("grid_row", type);
  const Var whole = std::exchange(along_x->var, column);
  along_x->extent = width;
  launch.indices.insert(along_x + 1, {.axis = spare, .var = row, .extent = rows});
  std::ranges::sort(launch.indices, {}, &ThreadIndex::axis);
  launch.body = If{lt(column, blocks - row * width), Let{whole, row * width + column, launch.body}};
  Stmt result = launch;
  for (auto let = on_host.rbegin(); let != on_host.rend(); ++let) result = Let{let->var, let->value, result};
  return result;
}

}  // namespace

Function fold_grids(const Function& function, const Target& target) {
  if (target.max_grid[0] >= INT32_MAX) return function;
  Analyzer analyzer(function, Arithmetic::values);
  analyzer.bind_all(function.body);
  Function result = function;
  result.body = rewrite(function.body, [&](const Launch& launch) { return fold(launch, target, analyzer); });
  return result;
}

}  // namespace treadle
