#include "codegen/c/names.h"

#include <algorithm>

#include "support/format.h"

namespace treadle::c {
namespace {

constexpr std::string_view kKeywords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int "
    "long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch "
    "template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq NULL INFINITY NAN linux unix";

constexpr size_t kLongestName = 100;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_alphanumeric(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

/// Bytes outside ASCII are spelt in hex, and other marks become single underscores within the name, since C keeps
/// leading and doubled ones for itself.
std::string sanitized(std::string_view text) {
  std::string name;
  for (const char letter : text.substr(0, kLongestName)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (is_alphanumeric(letter)) {
      name += letter;
    } else if (byte >= 0x80) {
      name += fmt::format("{}{:02X}", byte >= 0xC0 ? "x" : "", byte);
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() || is_digit(name.front()) ? "v" + name : name;
}

}  // namespace

bool is_identifier(std::string_view name) {
  const auto is_allowed = [](char letter) { return is_alphanumeric(letter) || letter == '_'; };
  return !name.empty() && !is_digit(name.front()) && std::ranges::all_of(name, is_allowed);
}

Names::Names() { reserve(kKeywords); }

void Names::reserve(std::string_view words) {
  for (size_t start = 0; start < words.size();) {
    const size_t end = std::min(words.find(' ', start), words.size());
    taken_.try_emplace(std::string(words.substr(start, end - start)));
    start = end + 1;
  }
}

void Names::reserve_prefix(std::string_view prefix) { prefixes_.emplace_back(prefix); }

std::string Names::claim(std::string_view wanted) {
  std::string stem = sanitized(wanted);
  // A suffix adds an underscore.
  const auto starts_stem = [&](const std::string& prefix) { return (stem + "_").starts_with(prefix); };
  if (std::ranges::any_of(forbidden_, starts_stem)) stem.insert(stem.begin(), 'v');
  std::string name = stem;
  while (!taken_.try_emplace(name).second) name = fmt::format("{}_{}", stem, ++taken_[stem]);
  const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
  return std::ranges::any_of(prefixes_, starts_name) ? name + "_" : name;
}

}  // namespace treadle::c
