#pragma once

#include "driver/recipe.h"

namespace treadle {

/// Everything that decides a variant's program, written out in full. Nothing if the user must see it being built.
std::optional<std::string> cache_key(const Recipe& recipe, const Assumptions& assumptions);

}  // namespace treadle
