#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>

namespace treadle {

/// A type of ours with a `to_string` beside it. These can be passed straight to fmt and to errors.
template <class T>
concept Printable = (std::is_class_v<T> || std::is_enum_v<T>) && !std::is_convertible_v<T, fmt::string_view> &&
                    requires(const T& value) {
                      { to_string(value) } -> std::same_as<std::string>;
                    };

/// Calls our `to_string` from outside namespace fmt, which has one of its own.
std::string printed(const Printable auto& value) { return to_string(value); }

/// Formats each item and puts `separator` between them.
template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, item);
    before = separator;
  }
  return text;
}

}  // namespace treadle

template <treadle::Printable T>
struct fmt::formatter<T, char> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(treadle::printed(value), context);
  }
};
