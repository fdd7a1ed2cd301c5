#include "lower/capabilities.h"

#include "ir/calls.h"
#include "ir/instructions.h"
#include "ir/tensor_operand.h"
#include "ir/traverse.h"

namespace treadle {
namespace {

constexpr std::string_view kHopper = "sm_90a";

/// No later architecture has these.
bool is_only_hoppers(Intrinsic intrinsic) {
  return intrinsic == Intrinsic::set_register_limit ||
         (intrinsic >= Intrinsic::wgmma && intrinsic <= Intrinsic::pin_registers);
}

int least_capability(const Mma& mma) {
  if (mma.a.bits == 8) return mma.a.is_float() ? 89 : mma.m == 8 ? 75 : 80;
  return mma.a == kFloat16 && mma.k == 8 ? 75 : 80;
}

class TypeChecker : public Visitor {
 public:
  explicit TypeChecker(const Target& target) : target_(target) {}

  void require(DataType type) const {
    if (type.element() == kFloat64 && !target_.has_float64) {
      throw ProgramError("target `{}` has no float64", target_).help("compute in float32");
    }
    if (type.is_integer() && type.bits == 64 && !target_.has_int64) {
      throw ProgramError("target `{}` has no int64", target_)
          .help("use 32-bit integers, and tensors of fewer than 2**31 elements");
    }
  }

 private:
  /// A buffer's shape is not computed in the kernel.
  void visit(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>()) return (*this)(allocate->body);
    const auto* view = stmt.as<View>();
    if (!view) return visit_children(stmt);
    (*this)(view->buffer->offset);
    (*this)(view->body);
  }

  void visit(const Expr& expr) override {
    const SiteScope here(expr.site());
    require(expr.type());
    const bool is_atomic = is_call_of(expr, Intrinsic::atomic_add) || is_call_of(expr, Intrinsic::atomic_cas);
    if (is_atomic && expr.type().is_integer() && expr.type().bits == 64 && !target_.has_int64_atomics) {
      throw ProgramError("target `{}` has no 64-bit atomics", target_).help("update a 32-bit number instead");
    }
    visit_children(expr);
  }

  const Target& target_;
};

}  // namespace

bool has_intrinsic(const Target& target, Intrinsic intrinsic) {
  const IntrinsicInfo& row = info(intrinsic);
  if (row.least_capability == 0) return row.runs_on != RunsOn::gpu || target.is_gpu();
  if (target.kind != TargetKind::cuda) return false;
  return is_only_hoppers(intrinsic) ? target.arch == kHopper : target.compute_capability() >= row.least_capability;
}

bool computes_in_pairs(const Target& target, DataType vector) {
  if (target.kind != TargetKind::cuda || !vector.is_float() || vector.bits != 16 || vector.lanes % 2 != 0) return false;
  return vector.kind == TypeKind::ieee_float || target.compute_capability() >= 80;
}

void require_intrinsic(const Target& target, Intrinsic intrinsic) {
  if (has_intrinsic(target, intrinsic)) return;
  if (target.kind != TargetKind::cuda) throw ProgramError("target `{}` has no `{}`", target.kind, intrinsic);
  const std::string arch =
      is_only_hoppers(intrinsic) ? std::string(kHopper) : fmt::format("sm_{}", info(intrinsic).least_capability);
  throw ProgramError("`{}` needs {}, but the target is {}", intrinsic, arch, target.arch)
      .help("compile for \"cuda -arch={}\"", arch);
}

void require_intrinsic(const Target& target, const Call& call) {
  require_intrinsic(target, call.intrinsic);
  if (call.intrinsic != Intrinsic::mma) return;
  const Mma mma = Mma::from(call);
  if (const int least = least_capability(mma); target.compute_capability() < least) {
    throw ProgramError("`{}` of {} in the shape m{}n{}k{} needs sm_{}, but the target is {}", call.intrinsic, mma.a,
                       mma.m, mma.n, mma.k, least, target.arch)
        .help("compile for \"cuda -arch=sm_{}\"", least);
  }
}

void require_types(const Target& target, const Function& kernel) {
  if (target.has_float64 && target.has_int64 && target.has_int64_atomics) return;
  TypeChecker checker(target);
  const Launch& launch = *kernel.body.as<Launch>();
  checker(launch.body);
  const SiteScope here(kernel.site);
  // A scalar that the body does not use is only in a shape.
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.buffer) checker.require(parameter.buffer->type);
  }
}

}  // namespace treadle
