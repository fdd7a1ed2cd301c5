#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace treadle {

/// A constant that users attach to a loop, a block or a function. A bool is held as 0 or 1.
struct Attribute {
  std::variant<int64_t, double, std::string, std::vector<Attribute>> value;

  bool operator==(const Attribute& other) const { return value == other.value; }
};

/// Attributes are carried, printed and compared. Those that the compiler obeys are typed fields of their node instead;
/// ir/annotate.h translates.
using Attributes = std::map<std::string, Attribute>;

}  // namespace treadle
