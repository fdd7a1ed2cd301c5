#pragma once

#include <map>

#include "driver/explain/explanation.h"

namespace treadle {

struct Recipe;

/// Describes the variant that a call with aligned, distinct tensors takes. `sizes` has values for any of the symbolic
/// sizes and integer parameters. The variant is compiled again, so that a compile need keep nothing for this.
Explanation explain(const Recipe& recipe, const std::map<std::string, int64_t>& sizes = {});

}  // namespace treadle
