// Scripts spell some typed fields as string annotations. These functions go from one form to the other.

#pragma once

#include "ir/function.h"

namespace treadle {

/// Sets the field that `key` names, or else keeps the attribute. Throws ProgramError if a field cannot take `value`.
void annotate(For& loop, const std::string& key, const Attribute& value);
void annotate(Block& block, const std::string& key, const Attribute& value);
void annotate(Function& function, const std::string& key, const Attribute& value);

/// Everything that `annotate` would need to be told, to make the node again.
Attributes annotations_of(const For& loop);
Attributes annotations_of(const Block& block);
Attributes annotations_of(const Function& function);

}  // namespace treadle
