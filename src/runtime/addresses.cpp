#include "runtime/addresses.h"

#include <bit>
#include <map>
#include <mutex>

namespace treadle::runtime {
namespace {

constexpr uint64_t kFirst = uint64_t{1} << 61;
constexpr uint64_t kLast = uint64_t{1} << 62;
constexpr uint64_t kAlignment = 4096;

/// With a gap, so that the end of one range is not the start of the next.
uint64_t room_for(int64_t bytes) { return ((bytes / kAlignment) + 1) * kAlignment; }

struct Table {
  std::mutex mutex;
  std::map<uint64_t, BufferPlace> ranges;  // by their starts
  uint64_t next = kFirst;
};

Table& table() {
  static auto* const instance = new Table;  // never destroyed, as tensors may outlive static objects
  return *instance;
}

}  // namespace

void* make_up_address(void* buffer, int64_t bytes) {
  auto& [mutex, ranges, next] = table();
  const std::scoped_lock lock(mutex);
  if (next > kLast) next = kFirst;
  for (auto used = ranges.lower_bound(next); used != ranges.end() && used->first < next + room_for(bytes); ++used) {
    next = used->first + room_for(used->second.bytes);
  }
  const uint64_t start = next;
  ranges[start] = {.buffer = buffer, .bytes = bytes};
  next += room_for(bytes);
  return std::bit_cast<void*>(start);
}

BufferPlace forget_address(const void* start) noexcept {
  const std::scoped_lock lock(table().mutex);
  const auto range = table().ranges.extract(std::bit_cast<uint64_t>(start));
  return range ? range.mapped() : BufferPlace{};
}

std::optional<BufferPlace> find_buffer(const void* address) {
  const auto number = std::bit_cast<uint64_t>(address);
  const std::scoped_lock lock(table().mutex);
  const auto after = table().ranges.upper_bound(number);
  if (after == table().ranges.begin()) return std::nullopt;
  auto [start, place] = std::pair<uint64_t, BufferPlace>(*std::prev(after));
  if (number - start > static_cast<uint64_t>(place.bytes)) return std::nullopt;
  place.offset = static_cast<int64_t>(number - start);
  return place;
}

}  // namespace treadle::runtime
