// Layouts axis by axis, and the ones that tensor cores use.

#pragma once

#include <optional>
#include <span>

#include "ir/layout.h"

namespace treadle {

/// The digits of each axis, least significant first. None has extent 1, and none merely continues the one before it.
using AxisDigits = std::vector<std::vector<Digit>>;

/// Nothing if a digit straddles two axes and cannot be cut between them.
std::optional<AxisDigits> digits_by_axis(const Layout& layout, std::span<const int64_t> shape);

/// The layout of the tile that has only `axes`, in that order. Threads that differed along another axis hold copies.
Layout with_axes(const Layout& layout, std::span<const int64_t> shape, std::span<const int> axes);

/// For matrices in shared memory, which the last two axes are: what TMA writes and tensor cores read without bank
/// conflicts. Each is cut into swizzled panels of up to 128 bytes a row.
Layout mma_layout(std::span<const int64_t> shape, DataType type);

/// For the result of a product, in the registers of a grid of warps.
Layout accumulator_layout(int64_t rows, int64_t columns, int64_t warp_rows, int64_t warp_columns, ThreadGroup group);

/// 0 for none, or 32, 64 or 128. Nothing if the hardware has no such swizzle.
std::optional<int> swizzle_bytes(const Swizzle& swizzle, DataType type);

}  // namespace treadle
