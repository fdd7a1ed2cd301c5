// Copies a region by TMA. The tensor map describes the whole global buffer, and its box is the largest part of the
// region that lies densely in shared memory.
//
//   copy_bulk(S[0:64, 0:128], A[m:m + 64, k:k + 128], bar)     =>     tensor_load(&S[0, 0], map, bar, k, m)
//   (S has panels of 64 columns)                                      tensor_load(&S[0, 64], map, bar, k + 64, m)

#include <algorithm>

#include "ir/calls.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "lower/capabilities.h"
#include "lower/tiles/footprint.h"
#include "lower/tiles/operations.h"
#include "support/function_ref.h"

namespace treadle::tiles {
namespace {

constexpr int64_t kLongestBox = 256;
constexpr int64_t kBoxAlignment = 128;
constexpr int64_t kRowAlignment = 16;
constexpr int kPromoteTo128Bytes = 2;

Expr number(int64_t value) { return constant(kInt32, value); }

/// For each axis of `from`, the axis of `to` that runs with it; nothing for one of extent 1.
std::vector<std::optional<size_t>> matching_axes(const Region& from, const Region& to) {
  const auto long_axes = [](const Region& region) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < region.ranges.size(); ++axis) {
      if (!is_constant(region.ranges[axis].extent, 1)) axes.push_back(axis);
    }
    return axes;
  };
  const std::vector<size_t> own = long_axes(from);
  const std::vector<size_t> others = long_axes(to);
  const auto extent_in = [](const Region& region) {
    return [&region](size_t axis) { return as_int(region.ranges[axis].extent); };
  };
  if (from.buffer->type != to.buffer->type || !std::ranges::equal(own, others, {}, extent_in(from), extent_in(to))) {
    throw ProgramError("`{}` and `{}` differ in type or in shape", to_string(from), to_string(to));
  }
  std::vector<std::optional<size_t>> matches(from.ranges.size());
  for (size_t i = 0; i < own.size(); ++i) matches[own[i]] = others[i];
  return matches;
}

/// The side of a copy that is in shared memory.
struct SharedTile {
  Region region;
  Footprint footprint;
  Buffer view;
  int swizzle;

  static SharedTile of(const Region& region, Context& context) {
    const Buffer& buffer = region.buffer;
    const std::optional<Footprint> footprint = Footprint::of(region, context);
    if (!footprint || buffer->type.is_vector())
      throw refusal(region, "is not a regular tile of scalars, of a constant size");
    const std::optional<int> swizzle = swizzle_bytes(footprint->layout().swizzle, buffer->type);
    if (!swizzle) throw refusal(region, "has a swizzle that the hardware lacks");
    if (buffer->offset && !context.is_multiple(buffer->offset, footprint->layout().swizzle.period())) {
      throw refusal(region, fmt::format("is in a buffer that may not start at a multiple of {} bytes", *swizzle * 8));
    }
    return {region, *footprint, plain_view(buffer), *swizzle};
  }

  static ProgramError refusal(const Region& region, std::string_view reason) {
    return ProgramError("TMA cannot copy `{}`, which {}", to_string(region), reason)
        .help("allocate it with `alloc_mma`, and copy whole groups of 8 rows");
  }

  /// A pointer to the element at `indices`, where the hardware applies the swizzle itself.
  Expr pointer(const std::vector<Expr>& indices, int64_t alignment, Context& context) const {
    const Expr address = footprint.address(indices);
    if (!context.is_multiple(view->offset ? address + view->offset : address, alignment / view->type.bytes())) {
      throw refusal(region, fmt::format("has a part that may not start at a multiple of {} bytes", alignment));
    }
    return AddressOf{view, {address}};
  }
};

int64_t largest_divisor(int64_t number, int64_t most) {
  int64_t divisor = std::min(number, most);
  while (number % divisor != 0) --divisor;
  return divisor;
}

/// Calls `issue` with the pointer, the map and the coordinates of each box.
Stmt for_each_box(const SharedTile& tile, const Region& global, Context& context,
                  FunctionRef<Expr(const Expr&, const Expr&, const std::vector<Expr>&)> issue) {
  const Buffer& buffer = global.buffer;
  const int bytes = buffer->type.bytes();
  const std::vector<Expr> strides = strides_of(buffer);
  if (buffer->layout || strides.empty() || !is_constant(strides.back(), 1)) {
    throw ProgramError("TMA cannot reach `{}`, whose last axis is not contiguous", buffer);
  }
  const std::vector<std::optional<size_t>> matches = matching_axes(global, tile.region);
  TensorMapCall map{.data = AddressOf{buffer, std::vector(buffer.rank(), number(0))},
                    .swizzle_bytes = tile.swizzle,
                    .l2_promotion = kPromoteTo128Bytes};
  std::vector<Expr> indices = start_of(tile.region);
  std::vector<Expr> coordinates;
  std::vector<For> loops;
  int64_t dense = 1;  // the elements of the box so far
  for (size_t axis = buffer.rank(); axis-- > 0;) {
    Expr coordinate = global.ranges[axis].min;
    int64_t side = 1;
    if (const std::optional<size_t> own = matches[axis]) {
      const Step& finest = tile.footprint.steps(*own).front();
      const int64_t most = dense == 1 && tile.swizzle != 0 ? tile.swizzle / bytes : kLongestBox;
      if (finest.stride == dense) side = largest_divisor(finest.extent, most);
      const Var box("box");
      loops.push_back({box, number(*as_int(global.ranges[axis].extent) / side), {}, LoopKind::unrolled});
      context.analyzer().bind_range(box, loops.back().extent);
      coordinate = coordinate + box * side;
      indices[*own] = indices[*own] + box * side;
    }
    if (map.box.empty() && (tile.swizzle == 0 ? side * bytes % kRowAlignment != 0 : side * bytes != tile.swizzle)) {
      throw SharedTile::refusal(tile.region, tile.swizzle == 0
                                                 ? "does not have contiguous rows of a multiple of 16 bytes"
                                                 : "does not have rows as wide as its swizzle");
    }
    if (!map.box.empty()) map.byte_strides.push_back(strides[axis] * bytes);
    map.extents.push_back(buffer->shape[axis]);
    map.box.push_back(static_cast<int>(side));
    map.steps.push_back(1);
    coordinates.push_back(cast(kInt32, coordinate));
    dense *= side;
  }
  Stmt body = Evaluate{issue(tile.pointer(indices, kBoxAlignment, context), map.call(), coordinates)};
  for (For& loop : loops) {
    loop.body = body;
    body = loop;
  }
  return View{tile.view, body};
}

/// Between the shared memories of two blocks, which hold the region as the same run of bytes.
Stmt copy_to_peer(const SharedTile& to, const SharedTile& from, const Expr& barrier, Context& context) {
  Steps all;
  const std::vector<std::optional<size_t>> matches = matching_axes(from.region, to.region);
  bool is_alike = to.swizzle == from.swizzle;
  for (size_t axis = 0; axis < matches.size(); ++axis) {
    if (const std::optional<size_t> other = matches[axis])
      is_alike &= from.footprint.steps(axis) == to.footprint.steps(*other);
    std::ranges::copy(from.footprint.steps(axis), std::back_inserter(all));
  }
  const std::vector<int64_t> places = offsets_of(all, &Step::stride);
  const int64_t bytes = std::ssize(places) * from.view->type.bytes();
  if (!is_alike || places.back() + 1 != std::ssize(places) ||
      bytes % std::max<int64_t>(from.swizzle, kRowAlignment) != 0) {
    throw SharedTile::refusal(from.region, "is not one run of bytes, laid out as its destination is");
  }
  const int64_t alignment = std::max<int64_t>(from.swizzle * int64_t{8}, kRowAlignment);
  const Expr copy =
      call(Intrinsic::bulk_copy, {to.pointer(start_of(to.region), alignment, context),
                                  from.pointer(start_of(from.region), alignment, context), number(bytes), barrier});
  return View{to.view, View{from.view, Evaluate{copy}}};
}

Stmt issue_copies(const Region& to, const Region& from, const Expr& barrier, const Expr& blocks, Context& context) {
  const bool has_barrier = pointed_at(barrier) != nullptr;
  const Expr no_hint = StringImm{""};
  const auto with = [](std::vector<Expr> operands, const std::vector<Expr>& coordinates) {
    operands.insert(operands.begin(), number(std::ssize(coordinates)));
    operands.insert(operands.end(), coordinates.begin(), coordinates.end());
    return operands;
  };
  if (is_shared(to.buffer->scope) && from.buffer->scope == Scope::global && has_barrier) {
    return for_each_box(
        SharedTile::of(to, context), from, context, [&](const Expr& box, const Expr& map, const std::vector<Expr>& at) {
          return call(Intrinsic::tensor_load, with({box, barrier, map, blocks, number(1), no_hint}, at));
        });
  }
  if (!is_constant(blocks, 0)) throw ProgramError("only a copy from global memory can have a `cta_mask`");
  if (to.buffer->scope == Scope::global && is_shared(from.buffer->scope) && !has_barrier) {
    return for_each_box(SharedTile::of(from, context), to, context,
                        [&](const Expr& box, const Expr& map, const std::vector<Expr>& at) {
                          return call(Intrinsic::tensor_store, with({box, map, no_hint}, at));
                        });
  }
  if (to.buffer->peer && is_shared(from.buffer->scope) && has_barrier) {
    return copy_to_peer(SharedTile::of(to, context), SharedTile::of(from, context), barrier, context);
  }
  throw ProgramError("TMA cannot copy from `{}` to `{}` {} an `mbar`", from.buffer, to.buffer,
                     has_barrier ? "with" : "without")
      .help("with one, it copies from global to shared memory, or to another block; without, back to global memory");
}

}  // namespace

Stmt lower_bulk_copy(const Call& call, Context& context) {
  if (!has_intrinsic(context.target(), Intrinsic::tile_copy)) {
    throw ProgramError("a copy by TMA needs sm_90, but the target is {}", context.target().arch)
        .help("compile for \"cuda -arch=sm_90a\", or use `copy_async` into shared memory with no `mbar`");
  }
  const ThreadGroup group = parse_thread_group(text_operand(call, 0));
  const std::array regions{region_of(call.operands[1]), region_of(call.operands[2])};
  for (const Region& region : regions) {
    for (const Range& range : region.ranges) context.require_uniform(range.min, group);
  }
  const Team team = context.team(group);
  const auto assumed =
      context.analyzer().assume(both(starts_inside(regions[0], context), starts_inside(regions[1], context)));
  return guarded(eq(team.rank, 0), issue_copies(regions[0], regions[1], call.operands[3], call.operands[4], context));
}

}  // namespace treadle::tiles
