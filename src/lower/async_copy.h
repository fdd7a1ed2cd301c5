// The stores that a GPU can make without passing the data through a thread's registers.

#pragma once

#include <optional>

#include "ir/stmt.h"

namespace treadle {

/// The fewest bytes that one `cp.async` moves.
inline constexpr int kLeastAsyncBytes = 4;

/// What a copy stores: `load` if the scalar `guard` holds, and otherwise zero.
struct CopySource {
  Load load;
  Expr guard;
};

/// Nothing unless `store` copies from global to shared memory.
std::optional<CopySource> copy_source(const Store& store);

/// Whether `stmt` is a call of `intrinsic`, and no more.
bool is_call_to(const Stmt& stmt, Intrinsic intrinsic);

/// Whether `stmt` may still be reading and writing until a later `cp_async_wait`.
bool starts_async_copy(const Stmt& stmt);

}  // namespace treadle
