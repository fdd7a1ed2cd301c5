// The 32 threads of a warp, which the simulator steps together wherever they are at the same instruction.

#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace treadle::simulate {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpsPerGroup = 4;

/// A set of a warp's threads, one bit each.
using Lanes = uint32_t;
inline constexpr Lanes kAllLanes = ~Lanes{0};

constexpr Lanes only(int lane) { return Lanes{1} << lane; }
constexpr bool has_lane(Lanes lanes, int lane) { return (lanes & only(lane)) != 0; }
constexpr int first_lane(Lanes lanes) { return std::countr_zero(lanes); }

template <class T>
using PerLane = std::array<T, kWarpSize>;

/// Lowest first.
inline void for_each_lane(Lanes lanes, const auto& action) {
  for (; lanes != 0; lanes &= lanes - 1) action(first_lane(lanes));
}

inline Lanes lanes_where(Lanes lanes, const auto& holds) {
  Lanes found = 0;
  for_each_lane(lanes, [&](int lane) { found |= static_cast<Lanes>(holds(lane)) << lane; });
  return found;
}

/// Calls `action` with each set of the lanes that have the same key.
inline void for_each_party(Lanes lanes, const auto& key_of, const auto& action) {
  while (lanes != 0) {
    const auto key = key_of(first_lane(lanes));
    const Lanes party = lanes_where(lanes, [&](int lane) { return key_of(lane) == key; });
    lanes &= ~party;
    action(party);
  }
}

}  // namespace treadle::simulate
