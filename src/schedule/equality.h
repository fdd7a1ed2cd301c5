// Structural equality. Names and source locations are ignored, and bound variables and buffers match by position.
// Everything else must be the same, node for node, except that a block's bindings, regions and predicate are compared
// in normal form, the predicate as a set of conjuncts. A region that is not declared is compared as it is inferred.

#pragma once

#include <optional>
#include <string>

#include "ir/function.h"

namespace treadle {

/// Where and how `a` first differs from `b`, or nothing if they are equal. Free variables and buffers must be the same
/// objects, unless `map_free_vars` lets them match by position too.
std::optional<std::string> structural_difference(const Expr& a, const Expr& b, bool map_free_vars = false);
std::optional<std::string> structural_difference(const Stmt& a, const Stmt& b, bool map_free_vars = false);
std::optional<std::string> structural_difference(const Function& a, const Function& b, bool map_free_vars = false);
std::optional<std::string> structural_difference(const Module& a, const Module& b, bool map_free_vars = false);

}  // namespace treadle
