#include "support/site.h"

#include <algorithm>
#include <string_view>

#include "support/format.h"

namespace treadle {
namespace {

const Site kUnknown;
thread_local const Site* current = &kUnknown;

std::string_view line_of(const Site& site) {
  std::string_view text = site.file->text;
  for (int line = 1; line < site.line; ++line) {
    const size_t end = text.find('\n');
    if (end == std::string_view::npos) return {};
    text.remove_prefix(end + 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

/// One `fill` for each character of `text`. Tabs stay, so that the result is as wide as the text.
std::string blot(std::string_view text, char fill) {
  std::string result;
  for (const char c : text) {
    const bool continues_character = (static_cast<unsigned char>(c) & 0xC0) == 0x80;
    if (!continues_character) result += c == '\t' ? c : fill;
  }
  return result;
}

}  // namespace

std::string to_string(const Site& site) {
  return site ? fmt::format("{}:{}:{}", site.file->path, site.line, site.column + 1) : "";
}

std::string excerpt(const Site& site) {
  constexpr size_t kLongestLine = 2000;
  const std::string_view line = site ? line_of(site) : "";
  if (line.empty() || line.size() > kLongestLine) return "";
  const size_t begin = std::min<size_t>(site.column, line.size());
  const size_t length = site.end_column > site.column ? site.end_column - site.column : line.size();
  return fmt::format("{:5} | {}\n      | {}{}", site.line, line, blot(line.substr(0, begin), ' '),
                     blot(line.substr(begin, length), '^'));
}

const Site& current_site() { return *current; }

SiteScope::SiteScope(const Site& site) : outer_(current) {
  if (site) current = &site;
}

SiteScope::~SiteScope() { current = outer_; }

}  // namespace treadle
