#include "ir/tile_layouts.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

namespace treadle {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kWidestSwizzleBytes = 128;
constexpr int kSwizzleDistance = 3;

/// Least significant first.
std::vector<Digit> merged(const std::vector<Digit>& digits) {
  std::vector<Digit> result;
  for (const Digit& digit : std::views::reverse(digits)) {
    if (digit.extent == 1) continue;
    Digit* const finer = result.empty() ? nullptr : &result.back();
    if (finer && finer->picks_thread == digit.picks_thread && finer->stride * finer->extent == digit.stride) {
      finer->extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

/// Closes the gaps between a thread's elements, and keeps their order.
void compact(std::vector<Digit>& digits) {
  std::vector<Digit*> own;
  for (Digit& digit : digits) {
    if (!digit.picks_thread) own.push_back(&digit);
  }
  std::ranges::sort(own, {}, &Digit::stride);
  int64_t stride = 1;
  for (Digit* digit : own) digit->stride = std::exchange(stride, stride * digit->extent);
}

Layout checked(Layout layout) {
  check_layout(layout);
  return layout;
}

int exponent_of(int64_t power_of_two) { return std::countr_zero(static_cast<uint64_t>(power_of_two)); }

}  // namespace

std::optional<AxisDigits> digits_by_axis(const Layout& layout, std::span<const int64_t> shape) {
  const int64_t size = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (size == 0) return std::nullopt;
  std::vector<Digit> rest = merged(layout.digits.empty() ? std::vector{Digit{size, 1}} : layout.digits);
  auto next = rest.begin();
  AxisDigits axes(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (int64_t left = shape[axis]; left > 1;) {
      if (next == rest.end()) return std::nullopt;
      const int64_t taken = std::min(left, next->extent);
      if (left % taken != 0 || next->extent % taken != 0) return std::nullopt;
      axes[axis].push_back({taken, next->stride, next->picks_thread});
      left /= taken;
      next->stride *= taken;
      next->extent /= taken;
      if (next->extent == 1) ++next;
    }
  }
  return axes;
}

Layout with_axes(const Layout& layout, std::span<const int64_t> shape, std::span<const int> axes) {
  std::optional<AxisDigits> rest = digits_by_axis(layout, shape);
  if (!rest) throw ProgramError("the extents of `{}` do not line up with the shape ({})", layout, join(shape));
  Layout result = layout;
  result.digits.clear();
  for (const int axis : axes) {
    const std::vector<Digit> digits = std::exchange(rest->at(axis), {});
    result.digits.insert(result.digits.end(), digits.rbegin(), digits.rend());
  }
  if (result.digits.empty()) result.digits.push_back({1, 1});
  if (axes.size() == shape.size()) return checked(result);

  std::ranges::copy_if(*rest | std::views::join, std::back_inserter(result.replicas), &Digit::picks_thread);
  compact(result.digits);
  result.offset = 0;
  return checked(result);
}

Layout mma_layout(std::span<const int64_t> shape, DataType type) {
  const bool is_matrix = shape.size() >= 2 && type.is_scalar() && type.is_number() &&
                         std::ranges::all_of(shape, [](int64_t extent) { return extent > 0 && extent <= INT16_MAX; });
  if (!is_matrix || shape.back() * type.bytes() % kChunkBytes != 0 || shape[shape.size() - 2] % 8 != 0) {
    throw ProgramError("tensor cores cannot read a tile of {} with the shape ({})", type, join(shape))
        .help("its last two axes must be a multiple of 8 rows, each a multiple of {} bytes", kChunkBytes);
  }
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t panel_bytes = std::gcd(columns * type.bytes(), int64_t{kWidestSwizzleBytes});
  const int64_t width = panel_bytes / type.bytes();
  Layout layout{.digits = {{rows, width}, {columns / width, rows * width}, {width, 1}}};
  for (const int64_t extent : std::views::reverse(shape.first(shape.size() - 2))) {
    layout.digits.insert(layout.digits.begin(), {extent, checked(layout).span(0)});
  }
  if (panel_bytes > kChunkBytes) {
    layout.swizzle = {exponent_of(kChunkBytes / type.bytes()), exponent_of(panel_bytes / kChunkBytes),
                      kSwizzleDistance};
  }
  return checked(layout);
}

Layout accumulator_layout(int64_t rows, int64_t columns, int64_t warp_rows, int64_t warp_columns, ThreadGroup group) {
  constexpr int64_t kWarp = threads_in(ThreadGroup::warp);
  const auto is_count = [](int64_t count) { return count > 0 && count <= INT16_MAX; };
  if (!std::ranges::all_of(std::array{rows, columns, warp_rows, warp_columns}, is_count) ||
      rows % (16 * warp_rows) != 0 || columns % (8 * warp_columns) != 0) {
    throw ProgramError("{} x {} warps cannot share an accumulator of {} x {}", warp_rows, warp_columns, rows, columns)
        .help("each warp needs a multiple of 16 rows and of 8 columns");
  }
  const int64_t tiles_across = columns / warp_columns / 8;
  // The rows and then the columns of a result of `mma.sync`, each under the digits that repeat it.
  Layout layout{.digits = {{rows / warp_rows / 16, 4 * tiles_across},
                           {warp_rows, kWarp, true},
                           {2, 2},
                           {8, 4, true},
                           {warp_columns, kWarp * warp_rows, true},
                           {tiles_across, 4},
                           {4, 1, true},
                           {2, 1}},
                .group = group};
  std::erase_if(layout.digits, [](const Digit& digit) { return digit.extent == 1; });
  return checked(layout);
}

std::optional<int> swizzle_bytes(const Swizzle& swizzle, DataType type) {
  if (swizzle.bits == 0) return 0;
  const bool moves_chunks = (int64_t{type.bytes()} << swizzle.kept_bits) == kChunkBytes;
  if (!moves_chunks || swizzle.distance != kSwizzleDistance) return std::nullopt;
  return kChunkBytes << swizzle.bits;
}

}  // namespace treadle
