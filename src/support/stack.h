#pragma once

#include <optional>
#include <type_traits>

#include "support/function_ref.h"

namespace treadle {

bool stack_is_low();

/// Runs `work` on this thread, on a fresh stack. Exceptions pass through.
void run_on_new_stack(FunctionRef<void()> work);

/// Calls `work`, moving to a fresh stack first if this one is nearly full. Any function that recurses as deep as a
/// user's program nests goes through here.
template <class Work>
auto with_stack_room(const Work& work) {
  using Result = std::invoke_result_t<Work>;
  if (!stack_is_low()) [[likely]] {
    return work();
  }
  if constexpr (std::is_void_v<Result>) {
    run_on_new_stack(work);
  } else {
    std::optional<Result> result;
    run_on_new_stack([&] { result.emplace(work()); });
    return Result(std::move(*result));  // NOLINT(bugprone-unchecked-optional-access)
  }
}

}  // namespace treadle
