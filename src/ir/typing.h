// The typing rules of expression nodes. Each gives the node's type, or throws ProgramError.

#pragma once

#include "ir/expr.h"

namespace treadle {

DataType type_of(const IntImm& node);
DataType type_of(const FloatImm& node);
DataType type_of(const StringImm& node);
DataType type_of(const Variable& node);
DataType type_of(const Cast& node);
DataType type_of(const Reinterpret& node);
DataType type_of(const Binary& node);
DataType type_of(const Not& node);
DataType type_of(const Select& node);
DataType type_of(const Load& node);
DataType type_of(const AddressOf& node);
DataType type_of(const Ramp& node);
DataType type_of(const Broadcast& node);
DataType type_of(const Shuffle& node);
DataType type_of(const Call& node);

/// Throws ProgramError unless `value` is a scalar integer, or a scalar bool. `role` names it: "a loop's extent".
void require_integer(const Expr& value, std::string_view role);
void require_condition(const Expr& value, std::string_view role);

}  // namespace treadle
