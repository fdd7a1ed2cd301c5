// What the C and C++ interfaces share.

#pragma once

#include <treadle/runtime.h>

#include "runtime/function.h"

struct TreadleLibrary {
  treadle::runtime::Module module;

  /// The entry, if `name` is null. Throws ArgumentError if there is no such function.
  const treadle::runtime::Function& function(const char* name) const;
};

namespace treadle {

/// Of the exception that is being handled. Its text becomes this thread's last error.
TreadleStatus record_failure() noexcept;

}  // namespace treadle
