#pragma once

#include "runtime/function.h"

namespace treadle {

/// How each header starts.
inline constexpr std::string_view kHeaderMark = "// Written by treadle.";

/// A typed C function for each of the module's, named `td_<library>_<function>`, which goes through `treadle_call`.
std::string c_header(const runtime::Module& module, std::string_view library);

}  // namespace treadle
