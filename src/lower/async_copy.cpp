#include "lower/async_copy.h"

#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle {
namespace {

/// Whether all its bits are zero. A pipeline asks before casts are folded.
bool is_zero(Expr value) {
  while (const auto* converted = value.as<Cast>()) value = Expr(converted->value);
  return identical(value, constant(value.type(), 0));
}

}  // namespace

std::optional<CopySource> copy_source(const Store& store) {
  if (!is_shared(store.buffer->scope) || store.buffer->peer) return std::nullopt;
  Expr value = store.value;
  Expr guard = boolean(true);
  Expr mask;
  while (const auto* choice = value.as<Select>()) {
    const bool is_negated = is_zero(choice->then);
    if (!is_negated && !is_zero(choice->otherwise)) return std::nullopt;
    const Expr taken = is_negated ? negation(choice->condition) : choice->condition;
    if (taken.type().is_vector()) {
      mask = both(mask, taken);
    } else {
      guard = taken.effect() == Effect::none ? both(guard, taken) : if_then_else(guard, taken, boolean(false));
    }
    value = Expr(is_negated ? choice->otherwise : choice->then);
  }
  const auto* load = value.as<Load>();
  if (!load || load->buffer->scope != Scope::global) return std::nullopt;
  return CopySource{{load->buffer, load->indices, identical(mask, load->mask) ? mask : both(mask, load->mask)}, guard};
}

bool is_call_to(const Stmt& stmt, Intrinsic intrinsic) {
  const auto* evaluate = stmt.as<Evaluate>();
  const auto* call = evaluate ? evaluate->value.as<Call>() : nullptr;
  return call && call->intrinsic == intrinsic;
}

bool starts_async_copy(const Stmt& stmt) {
  const auto* store = stmt.as<Store>();
  return store ? store->mode == StoreMode::asynchronous : is_call_to(stmt, Intrinsic::cp_async);
}

}  // namespace treadle
