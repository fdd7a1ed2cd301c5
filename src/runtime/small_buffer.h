#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

namespace treadle::runtime {

/// A list of plain values that stays on the stack while it has at most `kInline`, so that calls do not allocate.
/// Values start out unwritten.
template <class T, size_t kInline>
class SmallBuffer {
  static_assert(std::is_trivially_copyable_v<T> && std::is_trivially_destructible_v<T>);

 public:
  explicit SmallBuffer(size_t size) { resize(size); }
  SmallBuffer(const SmallBuffer&) = delete;
  SmallBuffer& operator=(const SmallBuffer&) = delete;

  /// Keeps the values that there were.
  void resize(size_t size) {
    if (size > kInline && size > size_) {
      auto larger = std::make_unique<T[]>(size);
      std::copy_n(data_, size_, larger.get());
      heap_ = std::move(larger);
      data_ = heap_.get();
    }
    size_ = size;
  }

  size_t size() const { return size_; }
  T* data() { return data_; }
  T& operator[](size_t index) { return data_[index]; }
  std::span<T> span() { return {data_, size_}; }
  std::span<const T> span() const { return {data_, size_}; }

 private:
  alignas(T) std::byte inline_[kInline * sizeof(T)];
  std::unique_ptr<T[]> heap_;
  T* data_ = reinterpret_cast<T*>(inline_);
  size_t size_ = 0;
};

}  // namespace treadle::runtime
