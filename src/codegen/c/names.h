#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace treadle::c {

/// Whether `name` is ASCII letters, digits and underscores, and starts with no digit.
bool is_identifier(std::string_view name);

/// Gives out identifiers that look like the user's names, and differ from each other and from the words of C and C++.
class Names {
 public:
  Names();

  /// Keeps each of the space-separated `words` from being given out.
  void reserve(std::string_view words);
  /// For a family of macros, none of which ends in an underscore.
  void reserve_prefix(std::string_view prefix);
  /// For names that the language keeps whatever follows.
  void forbid_prefix(std::string_view prefix) { forbidden_.emplace_back(prefix); }

  /// `wanted` may be any text.
  std::string claim(std::string_view wanted);

 private:
  std::unordered_map<std::string, int> taken_;  // with the last suffix that was tried on each
  std::vector<std::string> prefixes_;
  std::vector<std::string> forbidden_;
};

}  // namespace treadle::c
