// Values as bytes. docs/formats.md describes the encoding.

#pragma once

#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>

namespace treadle::runtime::stored {

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
// NOLINTBEGIN(modernize-type-traits): the `_v` forms are errors for other types, not false
template <class T>
concept Choice = requires { std::variant_size<T>::value; };
template <class T>
concept Tuple = requires { std::tuple_size<T>::value; };
// NOLINTEND(modernize-type-traits)

/// Knows numbers, text and the standard containers, and leaves any other type to `Self::write_record`.
template <class Self>
class Writer {
 public:
  template <class... Values>
  void operator()(const Values&... values) {
    (write(values), ...);
  }

  std::string take() { return std::move(bytes_); }

 private:
  friend Self;
  Writer() = default;

  template <class T>
  void write(const T& value) {
    if constexpr (Number<T>) {
      write_number(static_cast<int64_t>(value));
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      write(std::string_view(value).size());
      bytes_ += value;
    } else if constexpr (Optional<T>) {
      write(value.has_value());
      if (value) write(*value);
    } else if constexpr (Choice<T>) {
      write(value.index());
      std::visit(*this, value);
    } else if constexpr (Tuple<T>) {
      std::apply(*this, value);
    } else if constexpr (std::ranges::range<T>) {
      write(value.size());
      for (const auto& item : value) write(item);
    } else if constexpr (!std::is_empty_v<T>) {
      static_cast<Self&>(*this).write_record(value);
    }
  }

  void write_number(int64_t number) {
    uint64_t rest = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
    for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
    bytes_ += static_cast<char>(rest);
  }

  std::string bytes_;
};

/// The way back. It leaves other types to `Self::read_record`, and calls `Self::refuse` for what no writer gives.
template <class Self>
class Reader {
 public:
  template <class... Values>
  void operator()(Values&... values) {
    (read(values), ...);
  }

  template <class T>
  T next() {
    T value{};  // NOLINT(bugprone-invalid-enum-default-initialization)
    read(value);
    return value;
  }

 private:
  friend Self;
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  void read(T& value) {
    if constexpr (Number<T>) {
      value = static_cast<T>(read_number());
    } else if constexpr (std::same_as<T, std::string>) {
      value = take(read_count());
    } else if constexpr (Optional<T>) {
      if (read_number() != 0) value = next<typename T::value_type>();
    } else if constexpr (Choice<T>) {
      read_choice(value, read_number());
    } else if constexpr (Tuple<T>) {
      std::apply(*this, value);
    } else if constexpr (std::ranges::range<T>) {
      for (size_t count = read_count(); count > 0; --count) value.push_back(next<typename T::value_type>());
    } else if constexpr (!std::is_empty_v<T>) {
      static_cast<Self&>(*this).read_record(value);
    }
  }

  template <size_t kIndex = 0, class T>
  void read_choice(T& value, int64_t index) {
    if constexpr (kIndex == std::variant_size_v<T>) {
      static_cast<Self&>(*this).refuse();
    } else if (index == kIndex) {
      value.template emplace<kIndex>(next<std::variant_alternative_t<kIndex, T>>());
    } else {
      read_choice<kIndex + 1>(value, index);
    }
  }

  int64_t read_number() {
    uint64_t bits = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      bits |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }

  size_t read_count() { return static_cast<size_t>(read_number()); }

  std::string_view take(size_t count) {
    if (count > rest_.size()) static_cast<Self&>(*this).refuse();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace treadle::runtime::stored
