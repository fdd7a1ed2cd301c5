#include "rules/contraction.h"

#include <algorithm>

#include "ir/operators.h"

namespace treadle {
namespace {

/// Whether every value of `narrow` is one of `wide`.
bool holds(DataType wide, DataType narrow) {
  if (wide.bits <= narrow.bits || narrow.is_bool()) return false;
  return wide.is_float() ? narrow.is_float() : narrow.is_integer() && (wide.is_signed() || narrow.is_unsigned());
}

Expr narrowest(Expr value) {
  while (const auto* conversion = value.as<Cast>()) {
    if (!holds(conversion->type, conversion->value.type())) break;
    value = Expr(conversion->value);
  }
  return value;
}

/// A window of one element, say, has padding that it never reaches.
Expr without_idle_guards(Expr value, Analyzer& analyzer) {
  while (const auto* choice = value.as<Select>()) {
    if (choice->condition.type().is_vector()) break;
    const bool holds = analyzer.can_prove(choice->condition);
    if (!holds && !analyzer.can_prove(negation(choice->condition))) break;
    value = narrowest(holds ? choice->then : choice->otherwise);
  }
  return value;
}

Dimension dimension_of(std::vector<Axis> axes, Analyzer& analyzer) {
  const Expr size = analyzer.simplify(point_count(axes));
  return {std::move(axes), size};
}

}  // namespace

std::variant<Contraction, Declined> as_contraction(const Stages& stages, Analyzer& analyzer) {
  const std::optional<Reduction>& reduction = stages.rest.front().reduction;
  if (!reduction) return Declined{"it is not a reduction"};
  const Expr& combined = reduction->combine.results.front();
  if (reduction->terms.size() != 1 || !combined.as<Binary>() || combined.as<Binary>()->op != BinaryOp::add ||
      reduction->identities.empty() || reduction->condition) {
    return Declined{"it is not a plain sum"};
  }
  // A product that is rounded before it is widened may be left unrounded, as in a fused multiply-add.
  const Expr term = reduction->terms[0].type().is_float() ? narrowest(reduction->terms[0]) : reduction->terms[0];
  const auto* product = term.as<Binary>();
  if (!product || product->op != BinaryOp::mul) return Declined{"its term is not a product"};

  Contraction found{.depth = dimension_of(reduction->summed, analyzer),
                    .left = without_idle_guards(narrowest(product->a), analyzer),
                    .right = without_idle_guards(narrowest(product->b), analyzer),
                    .total = combined.type(),
                    .epilogue = epilogue_of(stages, analyzer)};
  std::vector<Axis> axes = reduction->axes;
  if (!found.epilogue.map.stores.empty()) {
    const std::vector<Expr>& indices = found.epilogue.map.stores.front().indices;
    std::ranges::stable_sort(axes, {}, [&](const Axis& axis) {
      return std::ranges::find_if(indices, [&](const Expr& index) { return uses(index, axis.var); }) - indices.begin();
    });
  }
  const auto only = [&](const Expr& operand, const Expr& other) {
    return [&](const Axis& axis) { return uses(operand, axis.var) && !uses(other, axis.var); };
  };
  if (!axes.empty() && only(found.left, found.right)(axes.back())) std::swap(found.left, found.right);
  std::vector<Axis> batch;
  std::vector<Axis> rows;
  std::vector<Axis> columns;
  for (const Axis& axis : axes) {
    (only(found.left, found.right)(axis)   ? rows
     : only(found.right, found.left)(axis) ? columns
                                           : batch)
        .push_back(axis);
  }
  found.batch = dimension_of(batch, analyzer);
  found.rows = dimension_of(rows, analyzer);
  found.columns = dimension_of(columns, analyzer);
  return found;
}

}  // namespace treadle
