#pragma once

#include "ir/function.h"
#include "ir/intrinsic.h"
#include "target/target.h"

namespace treadle {

bool has_intrinsic(const Target& target, Intrinsic intrinsic);

/// Whether the target adds, subtracts and multiplies this vector two lanes at a time, in the halves of a word.
bool computes_in_pairs(const Target& target, DataType vector);

/// Throws ProgramError unless the target has it.
void require_intrinsic(const Target& target, Intrinsic intrinsic);
/// The same for a call, some of whose forms may need a later GPU.
void require_intrinsic(const Target& target, const Call& call);

/// Throws ProgramError if a lowered GPU kernel uses a type or an atomic that the target lacks.
void require_types(const Target& target, const Function& kernel);

}  // namespace treadle
