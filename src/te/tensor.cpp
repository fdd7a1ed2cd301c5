#include "te/tensor.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/typing.h"

namespace treadle::te {
namespace {

/// The `index`th output of an operation or result of a reduction.
template <class Source>
struct ResultOf final : Producer {
  ResultOf(std::shared_ptr<const Source> whole, size_t position) : source(std::move(whole)), index(position) {}

  static const ResultOf* behind(const Buffer& buffer) { return dynamic_cast<const ResultOf*>(buffer->producer.get()); }

  std::shared_ptr<const Source> source;
  size_t index;
};

const ResultOf<Reduction>* as_reduced(const Expr& value) {
  const auto* load = value.as<Load>();
  return load ? ResultOf<Reduction>::behind(load->buffer) : nullptr;
}

/// Every expression in an operation.
std::vector<Expr> expressions_of(const Operation& operation) {
  if (!operation.reduction) return operation.values;
  const Reduction& reduction = *operation.reduction;
  std::vector<Expr> all = reduction.terms;
  all.insert(all.end(), reduction.reducer.results.begin(), reduction.reducer.results.end());
  all.insert(all.end(), reduction.inits.begin(), reduction.inits.end());
  for (const Axis& axis : reduction.axes) all.insert(all.end(), {axis.range.min, axis.range.extent});
  if (reduction.condition) all.push_back(reduction.condition);
  return all;
}

/// The reduction whose results are exactly `values`, if there is one.
std::optional<Reduction> whole_reduction(const std::vector<Expr>& values) {
  const auto* first = as_reduced(values.front());
  if (!first || first->source->terms.size() != values.size()) return std::nullopt;
  for (size_t index = 0; index < values.size(); ++index) {
    const auto* result = as_reduced(values[index]);
    if (!result || result->source != first->source || result->index != index) return std::nullopt;
  }
  return *first->source;
}

void check_loads(const Operation& operation) {
  for (const Expr& expr : expressions_of(operation)) {
    walk(expr, [&](const Load& load) {
      if (!ResultOf<Reduction>::behind(load.buffer)) return;
      throw ProgramError(load.buffer.site(), "a reduction must be the whole value of `{}`", operation.name)
          .help("compute the reduction alone, with all of its results in order, and use that tensor in another");
    });
  }
}

void check_axes(const std::vector<Axis>& axes) {
  VarSet later;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->kind != IterKind::reduce) {
      throw ProgramError("cannot reduce over `{}`, an axis of a tensor", axis->var).help("make one with reduce_axis");
    }
    if (!later.insert(axis->var).second) throw ProgramError("the reduction names the axis `{}` twice", axis->var);
    if (uses_any(axis->range.min, later) || uses_any(axis->range.extent, later)) {
      throw ProgramError("the range of `{}` uses an axis that comes after it", axis->var).help("list that axis first");
    }
  }
}

/// Casts each of `values` to the type of its term.
void fit_to_terms(std::vector<Expr>& values, const std::vector<Expr>& terms, std::string_view role) {
  if (values.size() != terms.size()) {
    throw ProgramError("a reduction of {} values cannot have {} {}", terms.size(), values.size(), role);
  }
  for (size_t index = 0; index < values.size(); ++index) values[index] = cast(terms[index].type(), values[index]);
}

}  // namespace

Tensor::Tensor(std::shared_ptr<const Operation> operation, size_t index)
    : operation_(std::move(operation)), index_(index) {
  BufferInfo info = *buffer();
  info.producer = std::make_shared<ResultOf<Operation>>(operation_, index);
  source_ = Buffer(std::move(info));
}

std::optional<Tensor> Tensor::from(const Buffer& buffer) {
  const auto* result = ResultOf<Operation>::behind(buffer);
  return result ? std::optional(Tensor(result->source, result->index)) : std::nullopt;
}

Expr Tensor::operator()(std::vector<Expr> indices) const { return Load{source_, std::move(indices)}; }

Tensor placeholder(std::vector<Expr> shape, DataType type, std::string name) {
  const Buffer buffer({.name = name, .type = type, .shape = std::move(shape)});
  return {std::make_shared<Operation>(Operation{.name = std::move(name), .outputs = {buffer}, .site = current_site()}),
          0};
}

std::vector<Axis> spatial_axes(const std::vector<Expr>& shape, const std::vector<std::string>& names) {
  std::vector<Axis> axes;
  for (const Expr& extent : shape) {
    require_integer(extent, "a tensor's extent");
    axes.push_back({Var(names.at(axes.size()), extent.type()), {constant(extent.type(), 0), extent}});
  }
  return axes;
}

Axis reduce_axis(Range range, std::string name) {
  require_integer(range.extent, "the extent of an axis");
  const DataType type = range.extent.type();
  return {Var(std::move(name), type), {cast(type, range.min), range.extent}, IterKind::reduce};
}

std::vector<Expr> reduce(Reduction reduction) {
  check_axes(reduction.axes);
  if (reduction.condition) require_condition(reduction.condition, "the `where` of a reduction");
  if (reduction.inits.empty()) reduction.inits = reduction.reducer.identities;
  fit_to_terms(reduction.reducer.results, reduction.terms, "results");
  fit_to_terms(reduction.reducer.identities, reduction.terms, "identities");
  fit_to_terms(reduction.inits, reduction.terms, "initial values");
  const auto shared = std::make_shared<const Reduction>(std::move(reduction));
  std::vector<Expr> results;
  for (const Expr& term : shared->terms) {
    const auto producer = std::make_shared<ResultOf<Reduction>>(shared, results.size());
    results.emplace_back(Load{Buffer({.name = "reduction", .type = term.type(), .producer = producer})});
  }
  return results;
}

std::vector<Tensor> compute(std::vector<Axis> axes, const std::vector<Expr>& values, std::string name, std::string tag,
                            Attributes attributes) {
  if (values.empty()) throw ProgramError("`{}` is given no value to compute", name);
  const auto operation = std::make_shared<Operation>(Operation{.name = std::move(name),
                                                               .tag = std::move(tag),
                                                               .attributes = std::move(attributes),
                                                               .axes = std::move(axes),
                                                               .reduction = whole_reduction(values),
                                                               .site = current_site()});
  if (!operation->reduction) operation->values = values;
  check_loads(*operation);

  std::vector<Expr> shape;
  for (const Axis& axis : operation->axes) shape.push_back(axis.range.extent);
  std::vector<Tensor> tensors;
  for (const Expr& value : values) {
    const std::string suffix = values.size() > 1 ? fmt::format("_v{}", tensors.size()) : "";
    operation->outputs.emplace_back(BufferInfo{.name = operation->name + suffix, .type = value.type(), .shape = shape});
    tensors.emplace_back(operation, tensors.size());
  }
  return tensors;
}

std::vector<Tensor> inputs_of(const Operation& operation) {
  std::vector<Tensor> inputs;
  VarSet seen;
  for (const Expr& expr : expressions_of(operation)) {
    walk(expr, [&](const Load& load) {
      if (!seen.insert(load.buffer->data).second) return;
      if (auto tensor = Tensor::from(load.buffer)) inputs.push_back(std::move(*tensor));
    });
  }
  return inputs;
}

}  // namespace treadle::te
