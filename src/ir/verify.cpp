#include "ir/verify.h"

#include <utility>

#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

class Verifier : public Visitor {
 public:
  void check(const Function& function) {
    const SiteScope here(function.site);
    for (const Parameter& parameter : function.parameters) {
      if (!parameter.buffer) bind(parameter.var);
    }
    for (const Var& var : layout_variables(function)) {
      if (!visible_.contains(var)) bind(var);
    }
    for (const Parameter& parameter : function.parameters) {
      if (parameter.buffer) declare_with_storage(parameter.buffer);
    }
    (*this)(function.body);
  }

 private:
  void visit(const Expr& expr) override {
    if (const Var var = Var::from(expr); var && !visible_.contains(var)) {
      if (bound_.contains(var)) {
        throw ProgramError(statement_site_, "`{}` is used outside the statement that defines it", var)
            .note(var.site(), "it is defined here");
      }
      throw ProgramError(statement_site_, "`{}` has no value here", var)
          .help("a symbolic size must be a parameter, or appear in the shape, strides or offset of one");
    }
    if (const auto* load = expr.as<Load>()) use(load->buffer);
    if (const auto* address = expr.as<AddressOf>()) use(address->buffer);
    visit_children(expr);
  }

  void visit(const Stmt& stmt) override {
    statement_site_ = current_site();
    const size_t outer_variables = variable_stack_.size();
    const size_t outer_buffers = buffer_stack_.size();
    const Context outer = context_;
    match(stmt, [&]<class Node>(const Node& node) {
      if constexpr (requires { this->check_node(node); }) {
        check_node(node);
      } else {
        visit_children(stmt);
      }
    });
    context_ = outer;
    for (; variable_stack_.size() > outer_variables; variable_stack_.pop_back()) visible_.erase(variable_stack_.back());
    for (; buffer_stack_.size() > outer_buffers; buffer_stack_.pop_back()) buffers_.erase(buffer_stack_.back());
  }

  void check_node(const Store& store) {
    use(store.buffer);
    for (const Expr& index : store.indices) (*this)(index);
    (*this)(store.value);
    (*this)(store.mask);
  }

  void check_node(const Let& let) {
    (*this)(let.value);
    bind(let.var);
    (*this)(let.body);
  }

  void check_node(const For& loop) {
    (*this)(loop.extent);
    bind(loop.var);
    context_.in_loop = true;
    context_.concurrent_loop = loop.kind == LoopKind::serial || loop.kind == LoopKind::unrolled ? nullptr : &loop;
    context_.in_thread_loop |= loop.is_launched();
    (*this)(loop.body);
  }

  void check_node(const While& loop) {
    (*this)(loop.condition);
    context_.in_loop = true;
    context_.concurrent_loop = nullptr;
    (*this)(loop.body);
  }

  void check_node(const Jump& jump) const {
    if (jump.kind == JumpKind::finish) return;
    const std::string_view word = jump.kind == JumpKind::break_loop ? "break" : "continue";
    if (!context_.in_loop) throw ProgramError("`{}` is not inside a loop", word);
    if (context_.concurrent_loop) {
      throw ProgramError("cannot `{}` in loop `{}`, whose iterations run at once", word, context_.concurrent_loop->var)
          .help("put the rest of the iteration under an `if`, or use a serial loop");
    }
  }

  void check_node(const Allocate& allocate) {
    declare_with_storage(allocate.buffer);
    (*this)(allocate.body);
  }

  void check_node(const View& view) {
    if (!visible_.contains(view.buffer->data)) {
      throw ProgramError("buffer `{}` has no storage", view.buffer)
          .help("allocate it, or give it the `data` of a buffer that is in scope");
    }
    declare(view.buffer);
    (*this)(view.body);
  }

  void check_node(const Launch& launch) {
    if (context_.in_launch || context_.in_thread_loop) throw ProgramError("a kernel cannot start inside another");
    for (size_t i = 0; i < launch.indices.size(); ++i) {
      const ThreadAxis axis = launch.indices[i].axis;
      if (is_virtual_axis(axis) || (i > 0 && axis <= launch.indices[i - 1].axis)) {
        throw ProgramError("a kernel has each hardware axis at most once and in order, so it cannot have `{}` here",
                           axis);
      }
      (*this)(launch.indices[i].extent);
    }
    for (const ThreadIndex& index : launch.indices) bind(index.var);
    context_ = {.in_launch = true};
    (*this)(launch.body);
  }

  void check_node(const Block& block) {
    if (context_.in_launch) {
      throw ProgramError("block `{}` is inside a kernel that is written thread by thread", block.name)
          .help("bind loops to threads instead, or write the block's body without it");
    }
    (*this)(block.predicate);
    for (const Iterator& iterator : block.iterators) (*this)(iterator.binding);
    for (const Iterator& iterator : block.iterators) {
      (*this)(iterator.extent);
      bind(iterator.var);
    }
    for (const Buffer& buffer : block.allocations) declare_with_storage(buffer);
    for (const Match& alias : block.matches) check_match(alias);
    for (const auto* regions : {&block.reads, &block.writes}) {
      for (const Region& region : regions->value_or(std::vector<Region>())) check_region(region);
    }
    (*this)(block.init);
    (*this)(block.body);
  }

  void check_region(const Region& region) {
    use(region.buffer);
    if (region.ranges.size() != region.buffer.rank()) {
      throw ProgramError("`{}` has {} axes, but this region of it has {}", region.buffer, region.buffer.rank(),
                         region.ranges.size());
    }
    for (const Range& range : region.ranges) {
      (*this)(range.min);
      (*this)(range.extent);
    }
  }

  void check_match(const Match& alias) {
    const Buffer& buffer = alias.buffer;
    const Buffer& source = alias.source.buffer;
    const SiteScope here(buffer.site());
    check_region(alias.source);
    if (buffer->type != source->type || buffer.rank() > source.rank()) {
      throw ProgramError("`{}`, {} with {} axes, cannot match a region of `{}`, {} with {}", buffer, buffer->type,
                         buffer.rank(), source, source->type, source.rank());
    }
    std::vector<Expr> layout = buffer->shape;
    layout.insert(layout.end(), buffer->strides.begin(), buffer->strides.end());
    layout.push_back(buffer->offset);
    // Several matches may share a symbolic stride, each for the length of its own block.
    for (const Expr& part : layout) {
      if (const Var var = Var::from(part); var && visible_.insert(var).second) variable_stack_.push_back(var);
    }
    declare_with_storage(buffer);
  }

  void bind(const Var& var) {
    if (!bound_.insert(var).second) {
      throw ProgramError("`{}` is defined twice", var).help("make a new variable for each loop, let and parameter");
    }
    visible_.insert(var);
    variable_stack_.push_back(var);
  }

  void declare(const Buffer& buffer) {
    if (!declared_.insert(buffer).second) throw ProgramError("buffer `{}` is declared twice", buffer);
    visit_layout(buffer);
    buffers_.insert(buffer);
    buffer_stack_.push_back(buffer);
  }

  void declare_with_storage(const Buffer& buffer) {
    declare(buffer);
    bind(buffer->data);
  }

  void use(const Buffer& buffer) const {
    if (buffers_.contains(buffer)) return;
    if (declared_.contains(buffer)) {
      throw ProgramError("buffer `{}` is used outside the statement that declares it", buffer)
          .note(buffer.site(), "it is declared here");
    }
    throw ProgramError("buffer `{}` is not declared here", buffer).help("make it a parameter, or allocate it");
  }

  struct Context {
    bool in_loop = false;
    const For* concurrent_loop = nullptr;  // the innermost loop, if its iterations run at once
    bool in_thread_loop = false;
    bool in_launch = false;
  };

  Context context_;
  Site statement_site_;
  VarSet bound_;
  VarSet visible_;
  BufferSet declared_;
  BufferSet buffers_;
  std::vector<Var> variable_stack_;
  std::vector<Buffer> buffer_stack_;
};

void check_flat(const Buffer& buffer, bool is_view) {
  ensure(buffer.rank() == 1 && buffer->strides.empty() && buffer->type.is_scalar(), "a kernel's buffers are flat");
  ensure(is_view || !buffer->offset, "in a kernel only a view has an offset");
}

}  // namespace

void verify(const Function& function) { Verifier().check(function); }

void verify_kernel(const Function& kernel) {
  verify(kernel);
  VarSet unbound = layout_variables(kernel);
  for (const Parameter& parameter : kernel.parameters) {
    unbound.erase(parameter.var);
    if (!parameter.buffer) continue;
    check_flat(parameter.buffer, false);
    ensure(parameter.buffer->scope == Scope::global, "a kernel's parameters are global");
  }
  ensure(unbound.empty(), "a kernel's sizes are parameters");
  const bool is_gpu = kernel.body.as<Launch>() != nullptr;
  walk(
      kernel.body, [](const Block&) { broken("a kernel has no block"); },
      [](const View& view) { check_flat(view.buffer, true); },
      [&](const Launch&) { ensure(is_gpu, "a launch is the whole of its kernel"); },
      [&](const For& loop) {
        ensure(loop.kind != LoopKind::vectorized && loop.kind != LoopKind::thread,
               "a kernel has no vector or thread loop");
        ensure(!is_gpu || loop.kind != LoopKind::parallel, "a GPU kernel has no parallel loop");
      },
      [&](const Allocate& allocate) {
        const Buffer& buffer = allocate.buffer;
        check_flat(buffer, false);
        const bool is_sized = buffer->scope == Scope::shared_dynamic || as_int(buffer->shape[0]);
        ensure(!is_gpu || (buffer->scope != Scope::global && is_sized),
               "a GPU kernel allocates on the chip, statically");
      },
      [](const Binary& node) {
        ensure(node.op != BinaryOp::floor_div && node.op != BinaryOp::floor_mod, "a kernel has no floor division");
      },
      [](const Select& select) {
        ensure(!select.is_lazy || select.condition.type().is_scalar(), "a lazy select has a scalar condition");
      });
}

}  // namespace treadle
