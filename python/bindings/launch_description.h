#pragma once

#include "bindings.h"
#include "runtime/launch_description.h"

namespace treadle::python {

/// As plain data that suits JSON. docs/targets.md gives the keys.
nb::dict to_dict(const runtime::LaunchDescription& description);

}  // namespace treadle::python
