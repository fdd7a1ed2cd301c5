// Bulk copies, with and without a tensor map, and what orders asynchronous copies: their groups and the proxy fence.

#include <algorithm>

#include "simulate/builder.h"
#include "simulate/memory.h"

namespace treadle::simulate {
namespace {

using runtime::TensorMap;

constexpr int kMbarrierBytes = 8;

void learn(Clock& clock, const Epoch& epoch) { clock = clock.joined(Clock(epoch)); }

/// One thread's bulk copy.
class Copier {
 public:
  Copier(Warp& warp, Group thread)
      : warp_(warp), thread_(thread), culprit_{warp, first_lane(thread.lanes), thread.position} {}

  void copy(const op::BulkCopy& step) {
    const int64_t bytes = operand(step.bytes);
    if (bytes < 0 || bytes % Piece::kBytes != 0) {
      throw fault(culprit_, "misaligned", fmt::format("copies {} bytes in bulk, which is not a multiple of 16", bytes));
    }
    const Spot from = locate(warp_, step.from, AccessKind::read, thread_, bytes);
    const Spot to = locate(warp_, step.to, AccessKind::write, thread_, bytes);
    const auto move = [&](const Epoch& reads, const Epoch& writes) {
      Port source = port(reads, AccessKind::read, from);
      Port target = port(writes, AccessKind::write, to);
      for (int64_t offset = 0; offset < bytes; offset += Piece::kBytes) {
        Piece piece;
        source.move(offset, piece);
        target.move(offset, piece);
      }
    };
    if (!step.barrier) return move(own(Channel::bulk_reads), own(Channel::bulk_writes));
    const Spot barrier = locate(warp_, *step.barrier, AccessKind::atomic, thread_, kMbarrierBytes);
    if (barrier.memory.owner != to.memory.owner) {
      throw fault(culprit_, "invalid operand", "copies to one block, and counts the bytes on an mbarrier of another");
    }
    count_copy(warp_, thread_, barrier, bytes, [&](const Epoch& when) { move(when, when); });
  }

  void copy(const op::TensorCopy& step) {
    const Box box = box_of(step);
    const Spot tensor = tensor_of(step.tensor, box.map);
    Spot tile = locate(warp_, step.tile, step.barrier ? AccessKind::write : AccessKind::read, thread_, box.bytes());
    if (!step.barrier) {
      return move_box(box, port(own(Channel::bulk_reads), AccessKind::read, tile), own(Channel::bulk_writes), tensor,
                      false);
    }
    Spot barrier = locate(warp_, *step.barrier, AccessKind::atomic, thread_, kMbarrierBytes);
    const auto load = [&] {
      count_copy(warp_, thread_, barrier, box.bytes(),
                 [&](const Epoch& when) { move_box(box, port(when, AccessKind::write, tile), when, tensor, true); });
    };
    if (!step.blocks) return load();
    for_each_lane(static_cast<uint16_t>(operand(*step.blocks)), [&](int rank) {
      tile.memory = barrier.memory = shared_memory(block_of_rank(culprit_, rank));
      load();
    });
  }

 private:
  /// It lies in shared memory as rows along its first axis.
  struct Box {
    const TensorMap& map;
    std::array<int64_t, TensorMap::kMostAxes> corner{};

    int64_t side(int axis) const { return (map.box[axis] + map.steps[axis] - 1) / map.steps[axis]; }
    int64_t row_bytes() const { return side(0) * map.type.bytes(); }

    int64_t bytes() const {
      int64_t all = map.type.bytes();
      for (int axis = 0; axis < map.rank; ++axis) all *= side(axis);
      return all;
    }

    /// How far into the tensor the line is that holds this row, unless that is outside.
    std::optional<__int128> line_of(int64_t row) const {
      __int128 offset = 0;
      for (int axis = 1; axis < map.rank; row /= side(axis++)) {
        const int64_t index = corner[axis] + (row % side(axis) * map.steps[axis]);
        if (index < 0 || std::cmp_greater_equal(index, map.extents[axis])) return std::nullopt;
        offset += __int128{index} * map.byte_strides[axis];
      }
      return offset;
    }
  };

  int64_t operand(RegisterId id) const {
    require_defined(warp_, id, thread_);
    return culprit_.narrow(id);
  }

  Epoch own(Channel channel) const { return warp_.epoch(thread_.lanes, channel); }

  Port port(const Epoch& when, AccessKind kind, const Spot& spot) const {
    return {warp_, thread_, warp_.clocks[culprit_.lane], when, kind, spot};
  }

  Box box_of(const op::TensorCopy& step) const {
    Box box{warp_.grid.config.tensor_maps[step.map]};
    for (int axis = 0; axis < box.map.rank; ++axis) box.corner[axis] = operand(step.corner[axis]);
    if (box.map.swizzle_bytes != 0 && box.row_bytes() != box.map.swizzle_bytes) {
      const SiteScope here(warp_.grid.code.sites[thread_.position]);
      throw refusal("a copy of a box whose rows are narrower than its swizzle");
    }
    if (box.corner[0] * box.map.type.bytes() % Piece::kBytes != 0) {
      throw fault(culprit_, "misaligned",
                  fmt::format("copies a box of `{}` from column {}, which is not a multiple of 16 bytes",
                              step.tensor.buffer, box.corner[0]));
    }
    if (!step.barrier && std::ranges::min(box.corner) < 0) {
      throw fault(culprit_, "out of bounds",
                  fmt::format("stores a box of `{}` at a negative coordinate", step.tensor.buffer))
          .help("only a load may start before the tensor");
    }
    return box;
  }

  Spot tensor_of(const Place& place, const TensorMap& map) const {
    const Storage& storage = warp_.grid.code.storages[place.storage];
    Memory memory = warp_.grid.parameters[storage.start];
    memory.end = std::min(memory.end, memory.start + culprit_.wide(place.storage_bytes));
    const auto address = static_cast<int64_t>(map.address - std::bit_cast<uintptr_t>(memory.data));
    return {memory, address, Element{storage.owner}.after(address - memory.start)};
  }

  void move_box(const Box& box, Port tile, const Epoch& when, const Spot& spot, bool loads) const {
    constexpr std::array kNan{std::byte{0xF7}, std::byte{0x7F}};  // repeated, in floats of every width
    const TensorMap& map = box.map;
    const int element_bytes = map.type.bytes();
    const auto line_bytes = static_cast<int64_t>(map.extents[0]) * element_bytes;
    Port tensor = port(when, loads ? AccessKind::read : AccessKind::write, spot);
    Piece blank;
    for (int byte = 0; map.fills_nan && byte < Piece::kBytes; ++byte) blank.data[byte] = kNan[byte % 2];
    for (int64_t done = 0, all = box.bytes(); done < all; done += Piece::kBytes) {
      const int64_t in_tile = swizzled(tile.address() + done, map.swizzle_bytes) - tile.address();
      const std::optional<__int128> line = box.line_of(done / box.row_bytes());
      const int64_t column = (box.corner[0] * element_bytes) + (done % box.row_bytes());
      const int64_t inside = line && column >= 0 ? std::clamp<int64_t>(line_bytes - column, 0, Piece::kBytes) : 0;
      const __int128 in_tensor = line.value_or(0) + column;
      if (inside > 0 &&
          (spot.address + in_tensor < spot.memory.start || spot.address + in_tensor + inside > spot.memory.end)) {
        throw fault(culprit_, "out of bounds",
                    fmt::format("copies a box that is inside its tensor map, but outside `{}`", spot.element.buffer))
            .help("check the map's extents and strides, which go from the innermost axis outward");
      }
      Piece piece = blank;
      if (!loads) tile.move(in_tile, piece);
      const int step = inside == Piece::kBytes ? Piece::kBytes : element_bytes;
      for (int first = 0; first < inside; first += step)
        tensor.move(static_cast<int64_t>(in_tensor) + first, piece, first, step);
      if (loads) tile.move(in_tile, piece);
    }
  }

  Warp& warp_;
  Group thread_;
  Culprit culprit_;
};

Lanes copy_in_each_thread(Warp& warp, const auto& step, Group group) {
  for_each_lane(group.lanes, [&](int lane) { Copier(warp, {group.position, only(lane)}).copy(step); });
  return group.lanes;
}

}  // namespace

Lanes execute(Warp& warp, const op::BulkCopy& step, Group group) { return copy_in_each_thread(warp, step, group); }
Lanes execute(Warp& warp, const op::TensorCopy& step, Group group) { return copy_in_each_thread(warp, step, group); }

Lanes execute(Warp& warp, const op::CommitCopies& step, Group group) {
  PerLane<std::vector<Time>>& commits = warp.commits[step.channel];
  for_each_lane(group.lanes, [&](int lane) { commits[lane].push_back(warp.block.now); });
  ++warp.block.now;
  return group.lanes;
}

Lanes execute(Warp& warp, const op::AwaitCopies& step, Group group) {
  PerLane<std::vector<Time>>& commits = warp.commits[step.channel];
  for_each_lane(group.lanes, [&](int lane) {
    std::vector<Time>& times = commits[lane];
    if (std::ssize(times) <= step.pending) return;
    const auto pending = times.end() - step.pending;
    learn(warp.clocks[lane], {warp.block.number, warp.number, only(lane), *(pending - 1), step.channel});
    times.erase(times.begin(), pending);
  });
  return group.lanes;
}

Lanes execute(Warp& warp, const op::ProxyFence& step, Group group) {
  for_each_lane(group.lanes, [&](int lane) {
    learn(warp.clocks[lane], warp.epoch(only(lane)));
    warp.clocks[lane] = warp.clocks[lane].fenced(step.proxy);
  });
  ++warp.block.now;
  return group.lanes;
}

}  // namespace treadle::simulate
