#include "ir/queries.h"

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle {
namespace {

template <class Root>
VarSet collect_variables(const Root& root) {
  VarSet found;
  walk(root, [&](const Var& var) { found.insert(var); });
  return found;
}

class StorageFinder : public Visitor {
 public:
  StorageUse use;

 private:
  void visit(const Stmt& stmt) override {
    if (const auto* store = stmt.as<Store>()) use.written.insert(store->buffer->data);
    visit_children(stmt);
    const auto* block = stmt.as<Block>();
    for (size_t i = block ? block->matches.size() : 0; i-- > 0;) {
      const auto& [source, alias] = block->matches[i];
      for (VarSet* used : {&use.read, &use.written}) {
        if (used->contains(alias->data)) used->insert(source.buffer->data);
      }
    }
  }

  void visit(const Expr& expr) override {
    if (const auto* call = expr.as<Call>()) return visit_operands(*call);
    if (const auto* load = expr.as<Load>()) note(load->buffer->data, Role::reads);
    if (const auto* address = expr.as<AddressOf>()) note(address->buffer->data, Role::updates);
    if (const Var var = Var::from(expr); var && var.type().is_handle()) note(var, Role::updates);
    visit_children(expr);
  }

  void visit_operands(const Call& call) {
    for (size_t position = 0; position < call.operands.size(); ++position) {
      const Expr& operand = call.operands[position];
      const OperandInfo* const listed = info(call.intrinsic).operand(position);
      const Role role = listed ? listed->role : Role::updates;
      const AddressOf* const address = role >= Role::points ? pointed_at(operand) : nullptr;
      if (!address) {
        (*this)(operand);
        continue;
      }
      note(address->buffer->data, role);
      operand.as<Call>() ? visit(operand) : visit_children(operand);
    }
  }

  void note(const Var& data, Role role) {
    if (role == Role::reads || role == Role::updates) use.read.insert(data);
    if (role == Role::writes || role == Role::updates) use.written.insert(data);
  }
};

template <class Root>
StorageUse collect_storage(const Root& root) {
  StorageFinder finder;
  finder(root);
  return std::move(finder.use);
}

class JumpFinder : public Visitor {
 public:
  bool found = false;

 private:
  void visit(const Expr& /*expr*/) override {}
  void visit(const Stmt& stmt) override {
    if (const auto* jump = stmt.as<Jump>()) found |= inner_loops_ == 0 || jump->kind == JumpKind::finish;
    const int opened = stmt.as<For>() || stmt.as<While>() ? 1 : 0;
    inner_loops_ += opened;
    visit_children(stmt);
    inner_loops_ -= opened;
  }

  int inner_loops_ = 0;
};

}  // namespace

VarSet variables_in(const Expr& expr) { return collect_variables(expr); }
VarSet variables_in(const Stmt& stmt) { return collect_variables(stmt); }

bool uses(const Expr& expr, const Var& var) { return uses_any(expr, {var}); }

bool uses_any(const Expr& expr, const VarSet& vars) {
  bool found = false;
  walk(expr, [&](const Var& var) { found |= vars.contains(var); });
  return found;
}

StorageUse storage_use(const Expr& expr) { return collect_storage(expr); }
StorageUse storage_use(const Stmt& stmt) { return collect_storage(stmt); }

bool may_divide_by_zero(const Binary& node) {
  return is_division(node.op) && node.b.type().is_integer() && as_int(unbroadcast(node.b)).value_or(0) == 0;
}

bool is_speculatable(const Expr& expr) {
  if (expr.effect() != Effect::none) return false;
  bool safe = true;
  walk(expr, [&](const Binary& node) { safe &= !may_divide_by_zero(node); });
  return safe;
}

bool jumps_out(const Stmt& body) {
  JumpFinder finder;
  finder(body);
  return finder.found;
}

Expr span_of(const Buffer& buffer) {
  if (buffer->strides.empty()) return element_count(buffer->shape);
  const std::vector<Expr> strides = strides_of(buffer);
  Expr span = int64(1);
  for (size_t axis = 0; axis < buffer.rank(); ++axis)
    span = span + (cast(kInt64, buffer->shape[axis]) - 1) * strides[axis];
  return maximum(span, 0);
}

VarSet layout_variables(const Function& function) {
  VarSet found;
  for (const Parameter& parameter : function.parameters) {
    if (!parameter.buffer) continue;
    for (const Expr& extent : parameter.buffer->shape) found.merge(variables_in(extent));
    for (const Expr& stride : parameter.buffer->strides) found.merge(variables_in(stride));
    found.merge(variables_in(parameter.buffer->offset));
  }
  return found;
}

VarSet size_variables(const Function& function) {
  VarSet found;
  for (const Parameter& parameter : function.parameters) {
    if (!parameter.buffer) continue;
    for (const Expr& extent : parameter.buffer->shape) {
      Expr core = extent;
      if (const auto* node = core.as<Binary>(); node && node->op == BinaryOp::mul && as_int(node->b) > 0) {
        core = Expr(node->a);
      }
      if (const auto* node = core.as<Cast>(); node && node->type == kInt64) core = Expr(node->value);
      if (const Var var = Var::from(core)) found.insert(var);
    }
  }
  return found;
}

}  // namespace treadle
