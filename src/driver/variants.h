// A function is compiled for the calls that are likely, and again for the others if one ever comes.

#pragma once

#include "lower/interface.h"

namespace treadle {

/// What one variant takes for granted about a call.
struct Assumptions {
  bool is_aligned = false;       ///< every tensor starts at a multiple of 16 bytes
  bool has_small_sizes = false;  ///< 32-bit indices will do; lowering works out exactly when
  VarMap<int64_t> multiples;     ///< these symbolic sizes are multiples of these numbers, so that rows stay aligned
  bool is_out_of_place = false;  ///< no output is one of the inputs, so stages may be fused freely
  int rank = 0;                  ///< among the function's variants
};

/// From the most special to the most general, which assumes nothing. `fuses_stages` is whether rules will schedule it.
std::vector<Assumptions> assumptions_for(const Function& function, const Interface& interface, bool fuses_stages);

/// What the full names of its rules' parameters start with.
std::string scope_of(const Assumptions& assumptions);

/// Of the variable that stands for `size // multiple` in a specialised function.
std::string name_of_quotient(const Var& size, int64_t multiple);

/// The test that a call meets them, apart from having small sizes.
std::optional<runtime::Formula> guard_of(const Assumptions& assumptions, const Function& function,
                                         const Interface& interface);

/// The function with the assumptions written into its parameters. New variables are added to `interface`.
Function specialize(const Function& function, const Assumptions& assumptions, Interface& interface);

}  // namespace treadle
