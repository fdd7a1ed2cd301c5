// Settles what a program may leave vague, and refuses what the target cannot do at all.
//
// - Virtual threads that are left become serial loops, and so do `parallel` loops on a GPU.
// - A temporary with no scope inside a kernel is shared by the threads inside its statement, or else local.
// - Shared or local storage that is declared outside a kernel moves into it.
// - Fences for TMA go where there is none.
//
// Needs: flat buffers.

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "ir/tensor_operand.h"
#include "lower/capabilities.h"
#include "lower/passes.h"

namespace treadle {
namespace {

bool starts_kernel(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return stmt.as<Launch>() || (loop && loop->is_launched());
}

bool means_nothing_on(const Target& target, const Stmt& stmt) {
  const auto is = [&](Intrinsic intrinsic) {
    return stmt.as<Evaluate>() && is_call_of(stmt.as<Evaluate>()->value, intrinsic);
  };
  if (is(Intrinsic::prefetch)) return target.is_gpu();
  return (is(Intrinsic::proxy_fence) || is(Intrinsic::mbarrier_init_fence)) &&
         !has_intrinsic(target, Intrinsic::tensor_load);
}

/// A call takes a temporary with no scope as its registers, since only now is it known where that is.
void require_registers(const Call& call) {
  for (size_t position = 0; position < call.operands.size(); ++position) {
    const OperandInfo* const wanted = info(call.intrinsic).operand(position);
    const auto* address = call.operands[position].as<AddressOf>();
    if (!wanted || !address || (wanted->space != Space::local && call.intrinsic != Intrinsic::wgmma)) continue;
    const Buffer& buffer = address->buffer;
    if (buffer->scope == Scope::local || buffer->scope == Scope::warp) continue;
    throw ProgramError("`{}` of `{}` must be in a thread's registers, but `{}` is in {} memory", wanted->name,
                       call.intrinsic, buffer, buffer->scope)
        .help("go through a local buffer");
  }
}

class Fitter : public Rewriter {
 public:
  explicit Fitter(const Target& target) : target_(target) {}

 private:
  Expr rewrite(const Expr& expr) override {
    const auto* call = expr.as<Call>();
    const RunsOn place = call ? info(call->intrinsic).runs_on : RunsOn::all;
    if (call) require_intrinsic(target_, *call);
    if (place == RunsOn::cpu && is_in_kernel_) {
      throw ProgramError("a GPU thread cannot run `{}`", call->intrinsic).help("move it outside every thread loop");
    }
    Expr result = rewrite_children(expr);
    if (call) require_registers(*result.as<Call>());
    if (const AddressOf* element = atomic_target(result); element && element->buffer->scope == Scope::local) {
      throw ProgramError("an atomic cannot update `{}`, of which each thread has its own", element->buffer)
          .help("allocate it in shared memory, or outside the kernel");
    }
    return result;
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (means_nothing_on(target_, stmt)) return no_op();
    if (starts_kernel(stmt) && !is_in_kernel_) return enter_kernel(stmt);
    if (const auto* allocate = stmt.as<Allocate>(); allocate && target_.is_gpu()) return place(*allocate);
    const auto* view = stmt.as<View>();
    if (view && view->buffer->peer && !has_intrinsic(target_, Intrinsic::cluster_wait)) {
      throw ProgramError("`{}` is in another block, which needs CUDA on sm_90 or later", view->buffer);
    }
    if (view && !is_in_kernel_ && scopes_.contains(view->buffer->data)) return defer(stmt, view->buffer, view->body);
    Stmt result = rewrite_children(stmt);
    if (const auto* loop = result.as<For>()) {
      const bool is_virtual = loop->kind == LoopKind::thread && !loop->is_launched();
      if (!is_virtual && !(loop->kind == LoopKind::parallel && target_.is_gpu())) return result;
      For serial = *loop;
      serial.kind = LoopKind::serial;
      return serial;
    }
    return result;
  }

  Buffer redeclare(const Buffer& buffer) override {
    const auto scope = scopes_.find(buffer->data);
    if (scope == scopes_.end() || scope->second == buffer->scope) return Rewriter::redeclare(buffer);
    BufferInfo info = *Rewriter::redeclare(buffer);
    info.scope = scope->second;
    return Buffer(std::move(info));
  }

  Stmt place(const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    if (!is_in_kernel_ && buffer->scope != Scope::global) {
      scopes_[buffer->data] = buffer->scope;
      return defer(Allocate{buffer, no_op()}, buffer, allocate.body);
    }
    if (is_in_kernel_ && buffer->scope == Scope::global) {
      bool spans_threads = false;
      walk(allocate.body, [&](const For& loop) { spans_threads |= loop.is_launched() && is_thread_axis(loop.axis); });
      scopes_[buffer->data] = spans_threads ? Scope::shared : Scope::local;
    }
    const Buffer placed = declare(buffer);
    return Allocate{placed, (*this)(allocate.body)};
  }

  Stmt defer(const Stmt& declaration, const Buffer& buffer, const Stmt& body) {
    deferred_.emplace_back(declaration, buffer);
    Stmt result = (*this)(body);
    deferred_.pop_back();
    return result;
  }

  Stmt enter_kernel(const Stmt& stmt) {
    if (!target_.is_gpu()) {
      throw ProgramError("this runs on GPU threads, but the target is `{}`", target_.kind)
          .help("compile for a GPU, or use `parallel` for the threads of a CPU");
    }
    const StorageUse use = storage_use(stmt);
    const auto with_storage = [&](auto kernel) -> Stmt {
      for (auto entry = deferred_.rbegin(); entry != deferred_.rend(); ++entry) {
        const auto& [declaration, buffer] = *entry;
        if (!use.read.contains(buffer->data) && !use.written.contains(buffer->data)) continue;
        if (declaration.as<View>()) {
          kernel.body = View{buffer, kernel.body};
          continue;
        }
        if (!moved_.insert(buffer).second) {
          throw ProgramError("`{}` is in scope \"{}\", which does not last from one kernel to the next", buffer,
                             buffer->scope)
              .note(buffer.site(), "it is allocated here")
              .help("make it global, or compute its producer inside its consumer's block loop");
        }
        kernel.body = Allocate{buffer, kernel.body};
      }
      return kernel;
    };
    is_in_kernel_ = true;
    Stmt result = (*this)(stmt.as<For>() ? with_storage(*stmt.as<For>()) : with_storage(*stmt.as<Launch>()));
    is_in_kernel_ = false;
    return result;
  }

  const Target& target_;
  bool is_in_kernel_ = false;
  VarMap<Scope> scopes_;                           // of the storage that has been placed
  std::vector<std::pair<Stmt, Buffer>> deferred_;  // declarations that wait for the kernel that uses them
  BufferSet moved_;
};

}  // namespace

Function fit_to_target(const Function& function, const Target& target) { return Fitter(target)(function); }

}  // namespace treadle
