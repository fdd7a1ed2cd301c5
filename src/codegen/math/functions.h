// Math functions in terms of arithmetic, for the targets that lack them. docs/numerics.md has their errors.

#pragma once

#include <optional>

#include "ir/stmt.h"

namespace treadle::math {

/// The body of a function that does what `call`, a lanewise intrinsic of scalar variables, does. It ends by evaluating
/// the result. It may call simpler intrinsics, but never comes back to this one. Nothing for those that all languages
/// have: `floor`, `ceil`, `sqrt`, `fma`, `isnan`, `isinf`, `abs` of floats, and `popcount` and `clz` of a uint32.
Stmt definition(const Call& call);

/// `pow` as plain arithmetic, if its exponent is a constant for which that is as accurate, or nearly.
std::optional<Expr> constant_power(const Call& call);

// Its parts, by file. These expressions suit vectors too, and give nothing for a function that is not theirs.
std::optional<Expr> fitted_float32(const Call& call);
std::optional<Expr> exponential(const Call& call);
std::optional<Expr> inverse_trigonometric(const Call& call);
/// `sin`, `cos` or `tan`.
Stmt trigonometric(const Call& call);

}  // namespace treadle::math
