#include "te/create_function.h"

#include "ir/annotate.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "support/stack.h"

namespace treadle::te {
namespace {

/// Writes an operation's expressions over other variables, and over the buffers that the function holds.
class Translation : public Rewriter {
 public:
  using Rewriter::replace;

  /// `var` counts the axis from zero.
  void count(const Axis& axis, const Var& var) { replace(axis.var, var + anew(axis.range.min)); }
  Expr anew(const Expr& expr) { return rewrite_apart(expr); }

 private:
  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>(); load && replacement(load->buffer) == load->buffer) {
      if (const auto tensor = Tensor::from(load->buffer)) replace(load->buffer, tensor->buffer());
    }
    return rewrite_children(expr);
  }
};

Stmt store_all(const std::vector<Buffer>& outputs, const std::vector<Expr>& indices, const std::vector<Expr>& values) {
  std::vector<Stmt> stores;
  for (const Buffer& output : outputs) stores.emplace_back(Store{output, indices, values[stores.size()]});
  return sequence(stores);
}

/// One step of a reduction. Every result is computed from the old totals before any is stored.
Stmt accumulate(const Operation& operation, const Reduction& reduction, const std::vector<Expr>& indices,
                Translation& inside) {
  const std::vector<Buffer>& outputs = operation.outputs;
  for (size_t index = 0; index < outputs.size(); ++index) {
    inside.replace(reduction.reducer.left[index], Load{outputs[index], indices});
    inside.replace(reduction.reducer.right[index], inside(reduction.terms[index]));
  }
  const std::vector<Expr> results = inside(reduction.reducer.results);
  if (outputs.size() == 1) return store_all(outputs, indices, results);
  std::vector<Expr> names;
  for (const Buffer& output : outputs) names.push_back(Var("v_" + output->name, output->type));
  Stmt step = store_all(outputs, indices, names);
  for (size_t index = outputs.size(); index-- > 0;) step = Let{Var::from(names[index]), results[index], step};
  return step;
}

Stmt nest_for(const Operation& operation, std::string name) {
  const SiteScope here(operation.site);
  std::vector<Axis> axes = operation.axes;
  if (operation.reduction) axes.insert(axes.end(), operation.reduction->axes.begin(), operation.reduction->axes.end());

  Block block{.name = std::move(name)};
  Translation outside;
  Translation inside;
  std::vector<Expr> indices;
  for (const Axis& axis : axes) {
    const Var loop(axis.var.name(), axis.var.type());
    const Var iterator("v_" + axis.var.name(), axis.var.type());
    block.iterators.push_back({iterator, outside.anew(axis.range.extent), loop, axis.kind});
    outside.count(axis, loop);
    inside.count(axis, iterator);
    if (axis.kind == IterKind::spatial) indices.push_back(iterator);
  }
  if (const auto& reduction = operation.reduction) {
    block.init = store_all(operation.outputs, indices, inside(reduction->inits));
    block.body = guarded(inside(reduction->condition), accumulate(operation, *reduction, indices, inside));
  } else {
    block.body = store_all(operation.outputs, indices, inside(operation.values));
  }
  for (const auto& [key, value] : operation.attributes) annotate(block, key, value);

  Stmt nest = block;
  for (auto iterator = block.iterators.rbegin(); iterator != block.iterators.rend(); ++iterator) {
    nest = For{Var::from(iterator->binding), iterator->extent, nest};
  }
  return nest;
}

/// Adds the nests that tensors need to a function's body, producers first.
class BodyBuilder {
 public:
  explicit BodyBuilder(BufferSet parameters) : parameters_(std::move(parameters)) {}

  void add(const Tensor& tensor) {
    const Operation& operation = *tensor.operation();
    if (!done_.insert(&operation).second) return;
    if (operation.is_placeholder()) {
      if (parameters_.contains(tensor.buffer())) return;
      throw ProgramError("the placeholder `{}` is read, but is not among the arguments", operation.name)
          .note(operation.site, "it is made here");
    }
    for (const Tensor& input : inputs_of(operation)) with_stack_room([&] { add(input); });
    for (const Buffer& output : operation.outputs) {
      if (!parameters_.contains(output)) allocations_.push_back(output);
    }
    nests_.push_back(nest_for(operation, block_name(operation.name)));
  }

  Stmt body() const {
    if (nests_.empty()) return no_op();
    const std::vector<Region> none;
    return Block{.name = "root", .allocations = allocations_, .reads = none, .writes = none, .body = sequence(nests_)};
  }

 private:
  /// Schedules find blocks by name, so no two share one.
  std::string block_name(const std::string& wanted) {
    std::string name = wanted;
    while (!suffixes_.try_emplace(name).second) name = fmt::format("{}_{}", wanted, ++suffixes_[wanted]);
    return name;
  }

  BufferSet parameters_;
  std::unordered_set<const Operation*> done_;
  std::map<std::string, int> suffixes_ = {{"root", 0}};
  std::vector<Buffer> allocations_;
  std::vector<Stmt> nests_;
};

}  // namespace

Function create_function(const std::vector<Argument>& arguments) {
  Function function{.attributes = {{"global_symbol", {"main"}}, {"noalias", {int64_t{1}}}}, .site = current_site()};
  VarSet seen;
  BufferSet buffers;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    const Parameter parameter = tensor ? Parameter(tensor->buffer()) : Parameter(std::get<Var>(argument));
    if (!seen.insert(parameter.var).second) throw ProgramError("`{}` is among the arguments twice", parameter.name());
    if (tensor) buffers.insert(parameter.buffer);
    function.parameters.push_back(parameter);
  }
  BodyBuilder builder(std::move(buffers));
  for (const Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) builder.add(*tensor);
  }
  function.body = builder.body();
  verify(function);
  return function;
}

}  // namespace treadle::te
