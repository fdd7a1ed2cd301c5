#include "ir/print_names.h"

#include <algorithm>
#include <cmath>

#include "support/format.h"
#include "support/function_ref.h"

namespace treadle {
namespace {

// Python's keywords, and the names that printed scripts rely on.
constexpr std::string_view kReserved[] = {
    "False",    "None",   "True",  "and",  "as",     "assert",    "async",   "await", "break", "class",
    "continue", "def",    "del",   "elif", "else",   "except",    "finally", "for",   "from",  "global",
    "if",       "import", "in",    "is",   "lambda", "nonlocal",  "not",     "or",    "pass",  "raise",
    "return",   "try",    "while", "with", "yield",  "__debug__", "T",       "I",     "range", "float"};

// Letters that Python accepts anywhere in a name and does not normalise: Latin, Greek, Cyrillic, kana, Han and Hangul.
constexpr std::pair<char32_t, char32_t> kLetters[] = {
    {'A', 'Z'},     {'a', 'z'},     {0xC0, 0xD6},     {0xD8, 0xF6},     {0xF8, 0x131},    {0x3A3, 0x3CE},
    {0x391, 0x3A1}, {0x400, 0x481}, {0x3041, 0x3096}, {0x30A1, 0x30FA}, {0x4E00, 0x9FA5}, {0xAC00, 0xD7A3}};

/// Removes the first character of the UTF-8 `text`, and returns its code point.
char32_t take_character(std::string_view& text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  char32_t code = byte(0) < 0x80 ? byte(0) : byte(0) & (byte(0) < 0xE0 ? 0x1FU : 0x0FU);
  size_t length = 1;
  for (; length < text.size() && (byte(length) & 0xC0U) == 0x80; ++length) code = code << 6U | (byte(length) & 0x3FU);
  text.remove_prefix(length);
  return code;
}

std::string identifier(std::string_view hint) {
  std::string name;
  while (!hint.empty()) {
    const std::string_view before = hint;
    const char32_t code = take_character(hint);
    const bool is_digit = code >= '0' && code <= '9';
    const bool is_letter =
        std::ranges::any_of(kLetters, [&](auto span) { return code >= span.first && code <= span.second; });
    if (is_digit && name.empty()) name += 'v';
    name += is_digit || is_letter ? before.substr(0, before.size() - hint.size()) : "_";
  }
  if (name.empty()) return "v";
  return std::ranges::count(kReserved, name) > 0 ? name + "_" : name;
}

std::string python_value(const Attribute& attribute) {
  const auto list = [](const std::vector<Attribute>& items) {
    std::vector<std::string> parts;
    parts.reserve(items.size());
    for (const Attribute& item : items) parts.push_back(python_value(item));
    return fmt::format("[{}]", join(parts));
  };
  const auto real = [](double value) {
    return std::isfinite(value) ? python_float(value) : fmt::format("float(\"{}\")", value);
  };
  return std::visit(Overloaded{[](int64_t value) { return std::to_string(value); }, real,
                               [](const std::string& text) { return python_string(text); }, list},
                    attribute.value);
}

}  // namespace

const std::string* ScriptNames::find(const void* thing) const {
  const auto found = names_.find(thing);
  return found == names_.end() ? nullptr : &found->second;
}

std::string ScriptNames::claim(const std::string& stem) {
  for (int suffix = uses_of_stem_[stem]++;; ++suffix) {
    std::string name = suffix == 0 ? stem : fmt::format("{}_{}", stem, suffix);
    if (taken_.insert(name).second) return name;
  }
}

std::string ScriptNames::add(const void* thing, std::string_view hint) {
  const std::string stem = identifier(hint);
  entries_.push_back({thing, stem, claim(stem)});
  return names_[thing] = entries_.back().name;
}

std::string ScriptNames::add_for_good(const void* thing, std::string_view hint) {
  return names_[thing] = claim(identifier(hint));
}

void ScriptNames::add_alias(const void* thing, std::string text) {
  entries_.push_back({thing});
  names_[thing] = std::move(text);
}

void ScriptNames::end_scope(size_t begin) {
  for (; entries_.size() > begin; entries_.pop_back()) {
    const Entry& entry = entries_.back();
    names_.erase(entry.thing);
    if (taken_.erase(entry.name) > 0) --uses_of_stem_[entry.stem];
  }
}

std::string python_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (const auto byte = static_cast<unsigned char>(c); byte < 0x20 || byte == 0x7F) {
      result += c == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string python_float(double value) {
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string python_dict(const Attributes& attributes) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : attributes) parts.push_back(python_string(key) + ": " + python_value(value));
  return fmt::format("{{{}}}", join(parts));
}

}  // namespace treadle
