// Replaces each call to a function of the module by a copy of its body.
//
//   def fill(X: Buffer((4,)), x: int32): ...          X = decl_buffer((4,), data=A.data, elem_offset=i * 4)
//   fill(A.ptr_to([i, 0]), i + 1)              =>     ... with i + 1 for x ...
//
// A tensor is passed as a pointer, or whole. Only the second says its shape, so only that is checked.

#include "driver/inline_calls.h"

#include <algorithm>

#include "arith/accesses.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/tensor_operand.h"
#include "ir/verify.h"
#include "rules/sink.h"
#include "schedule/tree.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Functions that each call the next twice would otherwise take for ever.
constexpr int kMostCalls = 10'000;

/// `stmt` with each return setting `has_returned` and breaking out of every loop. In a kernel that it starts, a return
/// still ends the thread.
Stmt with_breaks(const Stmt& stmt, const Buffer& has_returned) {
  const auto* loop = stmt.as<For>();
  if (!jumps_out(stmt) || stmt.as<Launch>() || (loop && loop->is_launched())) return stmt;
  const SiteScope here(stmt.site());
  const Stmt leave = Jump{JumpKind::break_loop};
  if (const auto* jump = stmt.as<Jump>(); jump && jump->kind == JumpKind::finish) {
    return sequence({Store{has_returned, {}, boolean(true)}, leave});
  }
  const Stmt result = map_children(
      stmt, [&](const Stmt& child) { return with_stack_room([&] { return with_breaks(child, has_returned); }); });
  const bool was_left = !result.same_as(stmt) && (loop || stmt.as<While>());
  return was_left ? sequence({result, If{Load{has_returned, {}}, leave}}) : result;
}

/// The function's body, as a statement after which its caller goes on.
Stmt body_of(const Function& function) {
  const auto* root = function.body.as<Block>();
  const bool is_bare = root && root->iterators.empty() && root->allocations.empty() && root->matches.empty() &&
                       !root->predicate && !root->init;
  const Stmt body = without_returns(is_bare ? root->body : function.body);
  const Buffer has_returned({.name = "has_returned", .type = kBool, .scope = Scope::local});
  const Stmt breaking = with_breaks(body, has_returned);
  if (breaking.same_as(body)) return body;
  const For once{.var = Var("once"), .extent = constant(kInt32, 1), .body = breaking};
  return Allocate{has_returned, sequence({Store{has_returned, {}, boolean(false)}, once})};
}

/// The caller's buffers, by their `data`.
struct Storages {
  VarMap<Buffer> owners;
  VarMap<Match> matches;
};

/// Gives the parameters of a function the arguments of one call.
class Binder {
 public:
  Binder(const Function& callee, const Storages& storages) : callee_(callee), storages_(storages) {}

  Stmt bind(std::span<const Expr> arguments) && {
    const std::vector<Parameter>& parameters = callee_.parameters;
    if (arguments.size() != parameters.size()) {
      throw ProgramError("`{}` takes {} arguments, but is given {}", callee_.name, parameters.size(), arguments.size());
    }
    // Scalars go first, and then sizes, since any layout may use them.
    std::vector<std::optional<TensorOperand>> tensors;
    for (size_t i = 0; i < parameters.size(); ++i) {
      tensors.push_back(as_tensor_operand(arguments[i]));
      if (!parameters[i].buffer) bind_scalar(parameters[i].var, arguments[i]);
    }
    for (const bool checks : {false, true}) {
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (const auto& tensor = tensors[i]; tensor && parameters[i].buffer)
          unify(parameters[i].buffer, *tensor, checks);
      }
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].buffer) bind_buffer(parameters[i].buffer, arguments[i], tensors[i]);
    }

    Stmt body = sequence({sequence(checks_), substitute(body_of(callee_), values_, buffers_)});
    for (const Buffer& view : views_) body = View{view, body};
    for (size_t i = lets_.size(); i-- > 0;) body = Let{lets_[i].var, lets_[i].value, body};
    return fresh_copy(body);
  }

 private:
  /// `value` as it is at the call, whatever the callee writes.
  Expr read_now(const std::string& name, const Expr& value) {
    if (value.effect() == Effect::none) return value;
    lets_.push_back({Var(name, value.type()), value});
    return lets_.back().var;
  }

  void bind_scalar(const Var& parameter, const Expr& argument) {
    const DataType wanted = parameter.type();
    const DataType given = argument.type();
    if (wanted.is_number() != given.is_number() || (given.is_float() && !wanted.is_float())) {
      throw ProgramError("parameter `{}` of `{}` is {}, but is given {}", parameter, callee_.name, wanted, given);
    }
    values_[parameter] = wanted.is_handle() ? argument : read_now(parameter.name(), cast(wanted, argument));
  }

  /// Binds the sizes that are a whole extent or stride; or else checks every one.
  void unify(const Buffer& parameter, const TensorOperand& tensor, bool checks) {
    if (tensor.type != parameter->type || tensor.shape.size() != parameter.rank()) {
      throw ProgramError("parameter `{}` of `{}` is {} with {} axes, but is given {} with {}", parameter, callee_.name,
                         parameter->type, parameter.rank(), tensor.type, tensor.shape.size());
    }
    const Buffer given({.type = tensor.type, .shape = tensor.shape, .strides = tensor.strides});
    const auto equate = [&](std::string_view role, size_t axis, const Expr& declared, const Expr& actual) {
      if (const Var var = Var::from(declared); var && !values_.contains(var)) values_[var] = cast(var.type(), actual);
      if (!checks) return;
      const Expr holds = eq(resolved(parameter, declared), actual);
      const std::string message = fmt::format("parameter `{}` of `{}` needs the {} {} on axis {}, but is given {}",
                                              parameter, callee_.name, role, declared, axis, actual);
      if (analyzer_.can_prove(negation(holds))) throw ProgramError("{}", message);
      if (!analyzer_.can_prove(holds)) checks_.emplace_back(Assert{holds, message});
    };
    const bool has_strides = !parameter->strides.empty();
    for (size_t axis = 0; axis < parameter.rank(); ++axis) {
      equate("extent", axis, parameter->shape[axis], tensor.shape[axis]);
      if ((has_strides || (checks && !tensor.strides.empty())) && !(checks && is_constant(tensor.shape[axis], 1))) {
        equate("stride", axis, has_strides ? parameter->strides[axis] : strides_of(parameter)[axis],
               strides_of(given)[axis]);
      }
    }
  }

  /// A part of a parameter's layout, in the caller's terms.
  Expr resolved(const Buffer& parameter, const Expr& part) const {
    for (const Var& var : variables_in(part)) {
      if (values_.contains(var)) continue;
      throw ProgramError("this call does not give `{}` the size `{}` of `{}`", callee_.name, var, parameter)
          .help("pass the buffer itself in place of a pointer, or make `{}` a parameter", var);
    }
    return substitute(part, values_);
  }

  /// The buffer that `pointer` points into, and how many of `type` lie between its `data` and the pointer.
  std::pair<Buffer, Expr> place_of(const Expr& pointer, const Buffer& parameter) {
    const auto owner = storages_.owners.find(Var::from(pointer));
    if (owner != storages_.owners.end()) return {owner->second, int64(0)};
    if (!pointer.as<AddressOf>()) {
      throw ProgramError("parameter `{}` of `{}` is a buffer, but is given `{}`", parameter, callee_.name, pointer)
          .help("pass a buffer, its `data`, or `A.ptr_to([i])`");
    }
    auto [buffer, indices] = *pointer.as<AddressOf>();
    while (storages_.matches.contains(buffer->data)) {
      const Match& alias = storages_.matches.at(buffer->data);
      indices = source_indices(alias, indices);
      buffer = alias.source.buffer;
    }
    const Expr elements = element_offset({buffer, indices});
    if (buffer->type.bytes() == parameter->type.bytes()) return {buffer, elements};
    const Expr bytes = elements * buffer->type.bytes();
    if (analyzer_.known_factor(bytes) % parameter->type.bytes() != 0) {
      throw ProgramError("`{}` may point inside one of the {} elements of `{}`", pointer, parameter->type, parameter);
    }
    return {buffer, floor_div(bytes, parameter->type.bytes())};
  }

  void bind_buffer(const Buffer& parameter, const Expr& argument, const std::optional<TensorOperand>& tensor) {
    auto [source, offset] = place_of(tensor ? tensor->pointer : argument, parameter);
    offset = read_now("offset", analyzer_.simplify(tensor ? offset + tensor->offset : offset));
    if (const Var var = Var::from(parameter->offset); var && !values_.contains(var)) {
      values_[var] = cast(var.type(), offset);
    } else if (parameter->offset && !tensor) {
      offset = offset + resolved(parameter, parameter->offset);
    }

    BufferInfo info{.name = parameter->name, .type = parameter->type, .scope = source->scope, .data = source->data};
    for (const Expr& extent : parameter->shape) info.shape.push_back(resolved(parameter, extent));
    for (const Expr& stride : parameter->strides) info.strides.push_back(resolved(parameter, stride));
    info.offset = offset;
    info.peer = source->peer;
    // The rules see through a buffer that is passed as it is.
    const auto equal = [&](const Expr& a, const Expr& b) { return analyzer_.can_prove_equal(a, b); };
    const bool is_source = info.type == source->type && std::ranges::equal(info.shape, source->shape, equal) &&
                           std::ranges::equal(info.strides, source->strides, equal) &&
                           equal(offset, source->offset ? source->offset : int64(0));
    if (!is_source) views_.emplace_back(std::move(info));
    buffers_[parameter] = is_source ? source : views_.back();
    if (!is_constant(offset, 0) && storage_is_named(parameter)) {
      throw ProgramError("`{}` uses the `data` of `{}`, so that cannot start inside `{}`", callee_.name, parameter,
                         source)
          .help("use `{}` itself, or `ptr_to`", parameter);
    }
    values_[parameter->data] = source->data;
  }

  /// Whether the callee uses a parameter's `data`, and takes that for its first element.
  bool storage_is_named(const Buffer& parameter) const {
    bool found = variables_in(callee_.body).contains(parameter->data);
    walk(callee_.body, [&](const View& view) { found |= view.buffer->data == parameter->data; });
    return found && !Var::from(parameter->offset);
  }

  const Function& callee_;
  const Storages& storages_;
  Analyzer analyzer_{Arithmetic::indices};
  VarMap<Expr> values_;
  BufferMap<Buffer> buffers_;
  std::vector<Let> lets_;
  std::vector<Buffer> views_;
  std::vector<Stmt> checks_;
};

class Inliner : public Rewriter {
 public:
  Inliner(const Module& module, std::set<std::string>& called) : module_(module), called_(called) {}

  Function inline_into(const std::string& name) {
    callers_ = {name};
    const Function& function = module_.functions.at(name);
    Function result = (*this)(function);
    result.is_hand_scheduled |= has_scheduled_callee_;
    return result;
  }

 private:
  Buffer redeclare(const Buffer& buffer) override {
    storages_.owners.try_emplace(buffer->data, buffer);
    return buffer;
  }

  Expr rewrite(const Expr& expr) override {
    if (is_call_of(expr, Intrinsic::call_function)) {
      throw ProgramError("a function of the module gives no value").help("have it store its result in a buffer");
    }
    return rewrite_children(expr);
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* block = stmt.as<Block>()) {
      for (const Match& alias : block->matches) storages_.matches[alias.buffer->data] = alias;
    }
    const auto* evaluate = stmt.as<Evaluate>();
    if (!evaluate || !is_call_of(evaluate->value, Intrinsic::call_function)) return rewrite_children(stmt);
    const std::vector<Expr> operands = (*this)(evaluate->value.as<Call>()->operands);
    const Function callee = function_named(operands[0].as<StringImm>()->value);
    has_scheduled_callee_ |= callee.is_scheduled || callee.is_hand_scheduled;
    callers_.push_back(callee.name);
    Stmt body = (*this)(Binder(callee, storages_).bind(std::span(operands).subspan(1)));
    callers_.pop_back();
    return body;
  }

  Function function_named(const std::string& name) {
    if (!module_.functions.contains(name)) {
      std::vector<std::string> names;
      for (const auto& entry : module_.functions) names.push_back(entry.first);
      throw ProgramError("the module has no function `{}`", name).help("it has: {}", join(names));
    }
    if (std::ranges::find(callers_, name) != callers_.end()) {
      throw ProgramError("`{}` calls itself: {} -> {}", name, join(callers_, " -> "), name)
          .help("calls are inlined, so write the recursion as a loop");
    }
    if (++calls_ > kMostCalls) {
      throw ProgramError("`{}` makes more than {} calls to inline", callers_.front(), kMostCalls)
          .help("make the calls in a loop");
    }
    Function callee = module_.functions.at(name);
    callee.name = name;
    if (called_.insert(name).second) verify(callee);
    return callee;
  }

  const Module& module_;
  std::set<std::string>& called_;
  std::vector<std::string> callers_;
  Storages storages_;
  int calls_ = 0;
  bool has_scheduled_callee_ = false;
};

}  // namespace

Module inline_calls(const Module& module) {
  const auto is_public = [](const auto& entry) { return entry.second.attributes.contains("global_symbol"); };
  const bool has_public = std::ranges::any_of(module.functions, is_public);
  Module result{.attributes = module.attributes};
  std::set<std::string> called;
  for (const auto& entry : module.functions) {
    if (has_public && !is_public(entry)) continue;
    result.functions[entry.first] = Inliner(module, called).inline_into(entry.first);
  }
  if (!has_public) std::erase_if(result.functions, [&](const auto& entry) { return called.contains(entry.first); });
  return result;
}

}  // namespace treadle
