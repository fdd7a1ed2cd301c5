// Turns each asynchronous store that copies 4, 8 or 16 bytes from global to shared memory into a `cp.async`.
//
//   S[ramp(4*t, 1, 4)] =                            =>    cp_async(&S[4*t], &A[i if i < n else 0],
//       if_then_else(i < n, A[ramp(i, 1, 4)], 0)                   16, 16 if i < n else 0)
//
// Any other becomes a plain store. So do all on a target with no `cp.async`, where commits and waits are dropped.
// Needs: packed lanes, so that every vector access is aligned.

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/async_copy.h"
#include "lower/capabilities.h"
#include "lower/passes.h"

namespace treadle {
namespace {

Stmt issue(const Store& store, const CopySource& source) {
  const Buffer& from = source.load.buffer;
  const Expr index = extract_lane(source.load.indices[0], 0);
  // The address must be good even if nothing is read from it, as the start of the storage is.
  const Expr start = from->offset ? cast(index.type(), -from->offset) : constant(index.type(), 0);
  const Expr bytes = constant(kInt32, store.value.type().bytes());
  return Evaluate{call(Intrinsic::cp_async, {AddressOf{store.buffer, {extract_lane(store.indices[0], 0)}},
                                             AddressOf{from, {if_then_else(source.guard, index, start)}}, bytes,
                                             select(source.guard, bytes, constant(kInt32, 0))})};
}

}  // namespace

Function issue_async_copies(const Function& function, const Target& target) {
  const bool is_able = has_intrinsic(target, Intrinsic::cp_async);
  Function result = function;
  result.body = rewrite(function.body, [&](const Stmt& stmt) -> std::optional<Stmt> {
    if (is_call_to(stmt, Intrinsic::cp_async_commit) || is_call_to(stmt, Intrinsic::cp_async_wait)) {
      return is_able ? stmt : no_op();
    }
    const auto* store = stmt.as<Store>();
    if (!store || store->mode != StoreMode::asynchronous) return std::nullopt;
    const std::optional<CopySource> source = copy_source(*store);
    if (is_able && source && store->value.type().bytes() >= kLeastAsyncBytes) return issue(*store, *source);
    return Store{store->buffer, store->indices, store->value, store->mask};
  });
  return result;
}

}  // namespace treadle
