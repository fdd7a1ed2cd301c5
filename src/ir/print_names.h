// The words of a printed script: Python names that do not clash, and Python literals.

#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/attribute.h"

namespace treadle {

/// What each variable, buffer and shared expression is called. No two things in scope have one name.
class ScriptNames {
 public:
  /// Null if `thing` has no name in scope.
  const std::string* find(const void* thing) const;

  /// A valid name close to `hint`, which lasts until the current scope ends.
  std::string add(const void* thing, std::string_view hint);
  /// As `add`, but the name is never released.
  std::string add_for_good(const void* thing, std::string_view hint);
  /// Calls `thing` by an expression, such as `A.data`.
  void add_alias(const void* thing, std::string text);

  /// Where a scope begins, for `end_scope`.
  size_t begin_scope() const { return entries_.size(); }
  void end_scope(size_t begin);

 private:
  struct Entry {
    const void* thing;
    std::string stem;  // empty for an alias
    std::string name;
  };

  std::string claim(const std::string& stem);

  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> uses_of_stem_;
  std::vector<Entry> entries_;
};

std::string python_string(std::string_view text);
/// Digits that Python reads back as exactly this finite float.
std::string python_float(double value);
std::string python_dict(const Attributes& attributes);

}  // namespace treadle
