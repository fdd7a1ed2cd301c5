#include "rules/partial_sums.h"

#include "ir/operators.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

Expr position_in(const Dimension& dimension) {
  Expr position = int64(0);
  for (const Axis& axis : dimension.axes) position = position * axis.extent + axis.var;
  return position;
}

}  // namespace

Stmt run_epilogue(const Epilogue& epilogue, const Expr& total, const RuleContext& context, Analyzer& analyzer) {
  Map map = epilogue.map;
  VarMap<Expr> point;
  for (Axis& axis : map.axes) {
    const Var own(axis.var.name(), kInt64);
    point[std::exchange(axis.var, own)] = own;
  }
  map.stores.clear();
  for (const Stmt& store :
       statements_of(epilogue.at(point, {cast(epilogue.totals[0].type(), substitute(total, point))}))) {
    map.stores.push_back(*store.as<Store>());
  }
  const FlatMap flat = flatten(map, analyzer);
  return flat.declare_views(
      (context.target.is_gpu() ? schedule_gpu_map : schedule_cpu_map)(flat, context.untuned(), analyzer));
}

Stmt sum_in_parts(Contraction sums, int64_t parts, DataType accumulator, const RuleContext& context, Analyzer& analyzer,
                  FunctionRef<Stmt(const Contraction&, const Expr& part)> make) {
  if (parts == 1) return make(sums, int64(0));
  const Buffer partial({.name = sums.epilogue.totals[0].name() + "_parts",
                        .type = accumulator,
                        .shape = {int64(parts), sums.batch.size, sums.rows.size, sums.columns.size},
                        .alignment = 16});
  const auto element = [&](const Expr& part) {
    return Load{partial, {part, position_in(sums.batch), position_in(sums.rows), position_in(sums.columns)}};
  };
  Expr total = element(int64(0));
  for (int64_t part = 1; part < parts; ++part) total = total + Expr(element(int64(part)));
  const Stmt last = run_epilogue(sums.epilogue, total, context, analyzer);

  const Axis part{Var("part", kInt64), int64(parts)};
  analyzer.bind_range(part.var, part.extent);
  const Var sum("sum", accumulator);
  sums.epilogue = {.totals = {sum},
                   .map = {.stores = {{partial, element(part.var).indices, sum}}, .sites = {current_site()}}};
  sums.batch.axes.insert(sums.batch.axes.begin(), part);
  sums.batch.size = sums.batch.size * parts;
  return Allocate{partial, sequence({make(sums, part.var), last})};
}

}  // namespace treadle
