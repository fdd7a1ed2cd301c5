// Reflection over the `fields` of a node, for the few files that treat every node alike.

#pragma once

#include <optional>
#include <tuple>
#include <vector>

namespace treadle {

template <class T>
concept HasFields = requires(T& value) { std::remove_const_t<T>::fields(value); };

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;
template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

/// Calls `action` on each leaf of `value`, in order, looking inside vectors, optionals and structs with `fields`.
template <class T, class Action>
void for_each_leaf(T& value, const Action& action) {
  using Plain = std::remove_const_t<T>;
  if constexpr (HasFields<T>) {
    std::apply([&](auto&... field) { (for_each_leaf(field, action), ...); }, Plain::fields(value));
  } else if constexpr (kIsVector<Plain>) {
    for (auto& item : value) for_each_leaf(item, action);
  } else if constexpr (kIsOptional<Plain>) {
    if (value) for_each_leaf(*value, action);
  } else {
    action(value);
  }
}

/// Whether `a` and `b` have the same shape, and `same` holds for each pair of their leaves.
template <class T, class Same>
bool all_leaves_match(const T& a, const T& b, const Same& same) {
  if constexpr (HasFields<const T>) {
    const auto left = T::fields(a);
    const auto right = T::fields(b);
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return (all_leaves_match(std::get<I>(left), std::get<I>(right), same) && ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(left)>>());
  } else if constexpr (kIsVector<T>) {
    if (a.size() != b.size()) return false;
    for (size_t i = 0; i < a.size(); ++i) {
      if (!all_leaves_match(a[i], b[i], same)) return false;
    }
    return true;
  } else if constexpr (kIsOptional<T>) {
    return a && b ? all_leaves_match(*a, *b, same) : a.has_value() == b.has_value();
  } else {
    return same(a, b);
  }
}

}  // namespace treadle
