// Loads, stores and atomics, with their checks.

#include "simulate/memory.h"

#include <cstring>

#include "simulate/faults.h"

namespace treadle::simulate {
namespace {

constexpr int kWidestAccess = 16;

Memory memory_of(Warp& warp, const Place& place, Group group) {
  const Storage& storage = warp.grid.code.storages[place.storage];
  if (storage.owner->scope == Scope::global) return warp.grid.parameters[storage.start];
  if (storage.owner->scope == Scope::local) {
    return {warp.local.data(), warp.local_contents.data(),    &warp.local_flaws,         nullptr,
            storage.start,     storage.start + storage.bytes, warp.grid.code.local_bytes};
  }
  if (!place.peer) return shared_memory(warp.block, storage.start);
  require_defined(warp, *place.peer, group);
  const Culprit culprit{warp, first_lane(group.lanes), group.position};
  return shared_memory(block_of_rank(culprit, culprit.wide(*place.peer)), storage.start);
}

/// Checks bounds and alignment.
[[gnu::always_inline]] inline void find_addresses(const Warp& warp, const Place& place, AccessKind kind, Group group,
                                                  const Memory& memory, int64_t bytes, PerLane<int64_t>& addresses) {
  using Wide = __int128;
  require_defined(warp, place.index, group);
  require_defined(warp, place.offset, group);
  const int64_t element_bytes = place.buffer->type.bytes();
  const int64_t count = (place.displacement + bytes + element_bytes - 1) / element_bytes;
  const int64_t alignment = place.alignment != 0 ? place.alignment : bytes;
  const auto values = [&](RegisterId id) { return reinterpret_cast<const int64_t*>(warp.registers[id].values.data()); };
  const int64_t* const indices = values(place.index);
  const int64_t* const extents = values(place.extent);
  const int64_t* const offsets = values(place.offset);
  const int64_t storage_bytes =
      std::min(values(place.storage_bytes)[first_lane(group.lanes)], memory.end - memory.start);
  for_each_lane(group.lanes, [&](int lane) {
    const Wide byte = ((Wide{offsets[lane]} + indices[lane]) * element_bytes) + place.displacement;
    if (indices[lane] < 0 || Wide{indices[lane]} + count > extents[lane] || byte < 0 || byte + bytes > storage_bytes)
        [[unlikely]] {
      throw out_of_bounds({warp, lane, group.position}, place, kind, bytes);
    }
    addresses[lane] = memory.start + static_cast<int64_t>(byte);
    if (const int64_t excess = addresses[lane] & (alignment - 1)) [[unlikely]] {
      throw misaligned({warp, lane, group.position}, place, kind, alignment, excess);
    }
  });
}

/// A thread must leave the registers of a `wgmma` alone until it has ended, and fence its own stores to them.
void watch_registers(Warp& warp, const Culprit& culprit, const op::Transfer& transfer, int64_t address, int bytes) {
  Wgmmas& wgmmas = warp.wgmmas;
  const bool writes = transfer.kind == AccessKind::write;
  for (Wgmmas::Use& use : std::span(wgmmas.uses).subspan(address, bytes)) {
    if (transfer.channel == Channel::wgmma) {
      if (use.fences_before_store == wgmmas.fences) {
        throw unfenced_registers(culprit, element_at(culprit, transfer.place), use.store);
      }
      use.wgmma = culprit.position;
      use.number = wgmmas.started + (writes ? 0 : 1);
      use.is_sum = writes;
    } else if (use.number > wgmmas.ended && (writes || use.is_sum)) {
      throw registers_in_use(culprit, element_at(culprit, transfer.place), transfer.kind, use);
    } else if (writes) {
      use.store = culprit.position;
      use.fences_before_store = wgmmas.fences;
    }
  }
}

/// One instruction's access to one memory, of `kBytes` bytes a lane. Making it checks bounds and alignment.
template <int kBytes>
class Request {
 public:
  Request(Warp& warp, const Place& place, AccessKind kind, Group group, Channel channel = Channel::threads)
      : warp_(warp),
        place_(place),
        kind_(kind),
        channel_(channel),
        position_(group.position),
        memory_(memory_of(warp, place, group)) {
    find_addresses(warp, place, kind, group, memory_, kBytes, addresses_);
    if (place.peer) visit(warp, group, *memory_.owner, {warp.epoch(group.lanes), kind, position_});
    if (!warp.grid.traffic.empty() && place.buffer->scope != Scope::local) {
      const auto cost = place.buffer->scope == Scope::global ? global_traffic : shared_traffic;
      warp.grid.traffic[position_] += cost(addresses_, group.lanes, kBytes);
    }
  }

  int64_t address(int lane) const { return addresses_[lane]; }

  /// Returns whether every byte holds a value.
  bool read(int lane, void* value) {
    check_order(lane);
    std::memcpy(value, memory_.data + at(lane), kBytes);
    return !memory_.contents || std::memcmp(memory_.contents + at(lane), kValues.data(), kBytes) == 0;
  }

  void write(int lane, const void* value) {
    if (kind_ == AccessKind::write) check_order(lane, static_cast<const std::byte*>(value));
    warp_.grid.changes += std::memcmp(memory_.data + at(lane), value, kBytes) != 0 ? 1 : 0;
    std::memcpy(memory_.data + at(lane), value, kBytes);
    if (memory_.contents) std::memcpy(memory_.contents + at(lane), kValues.data(), kBytes);
  }

  /// Of the word that lies `offset` bytes into the access.
  Flaw flaw_in(int lane, int offset, int bytes) const {
    Flaw flaw;
    for (int byte = 0; byte < bytes; ++byte) {
      const int64_t address = at(lane) + offset + byte;
      if (memory_.contents[address] == Content::value) continue;
      flaw.bits |= uint64_t{0xFF} << (8 * byte);
      if (flaw.origin) continue;
      flaw.origin =
          memory_.contents[address] == Content::flaw
              ? memory_.flaws->at(address)
              : origin_at(culprit(lane), Origin::Kind::unwritten, element_at(culprit(lane), place_, offset + byte));
    }
    return flaw;
  }

  void write_flaw(int lane, int offset, int bytes, const Flaw& flaw) {
    for (int byte = 0; byte < bytes; ++byte) {
      if ((flaw.bits >> (8 * byte) & 0xFF) == 0) continue;
      if (!memory_.flaws) use_flawed(culprit(lane), *flaw.origin);
      memory_.contents[at(lane) + offset + byte] = Content::flaw;
      (*memory_.flaws)[at(lane) + offset + byte] = flaw.origin;
    }
  }

  /// An atomic learns what was released at its address, and adds what its own thread has.
  void pass_on_releases(int lane) {
    if (!memory_.history || (!warp_.released[lane] && !memory_.history->has_releases())) return;
    Clock& released = memory_.history->released_at(addresses_[lane]);
    warp_.observed[lane] = warp_.observed[lane].joined(released);
    released = released.joined(warp_.released[lane]);
  }

 private:
  static constexpr auto kValues = [] {
    std::array<Content, kBytes> contents{};
    contents.fill(Content::value);
    return contents;
  }();

  Culprit culprit(int lane) const { return {warp_, lane, position_}; }
  int64_t at(int lane) const { return addresses_[lane] + (lane * memory_.lane_stride); }

  void check_order(int lane, const std::byte* value = nullptr) {
    if (!memory_.history) return;
    const Access access{warp_.epoch(only(lane), channel_), kind_, position_};
    const Viewpoint view{warp_.clocks[lane], access.when};
    if (const auto other = memory_.history->record(access, view, at(lane), kBytes, memory_.data + at(lane), value)) {
      throw race(culprit(lane), element_at(culprit(lane), place_), access, view, *other);
    }
  }

  Warp& warp_;
  const Place& place_;
  AccessKind kind_;
  Channel channel_;
  Position position_;
  Memory memory_;
  PerLane<int64_t> addresses_;
};

template <class Word, int kWords>
void move_words(Warp& warp, const op::Transfer& transfer, Group group) {
  constexpr int kSize = sizeof(Word);
  Request<kSize * kWords> request(warp, transfer.place, transfer.kind, group, transfer.channel);
  if (warp.grid.code.has_wgmma && transfer.place.buffer->scope == Scope::local) {
    const int lane = first_lane(group.lanes);  // registers have the same index in every lane
    watch_registers(warp, {warp, lane, group.position}, transfer, request.address(lane), kSize * kWords);
  }
  std::array<Register*, kWords> registers;
  for (int i = 0; i < kWords; ++i) registers[i] = &warp.registers[transfer.words[i]];
  std::array<Word, kWords> words{};
  if (transfer.kind == AccessKind::read) {
    for (Register* const word : registers) word->flawed &= ~group.lanes;
    return for_each_lane(group.lanes, [&](int lane) {
      const bool is_whole = request.read(lane, words.data());
      for (int i = 0; i < kWords; ++i) registers[i]->values[lane] = words[i];
      for (int i = 0; i < kWords && !is_whole; ++i)
        registers[i]->set_flaw(lane, request.flaw_in(lane, i * kSize, kSize));
    });
  }
  for_each_lane(group.lanes, [&](int lane) {
    for (int i = 0; i < kWords; ++i) words[i] = static_cast<Word>(registers[i]->values[lane]);
    request.write(lane, words.data());
    for (int i = 0; i < kWords; ++i) {
      if (has_lane(registers[i]->flawed, lane)) request.write_flaw(lane, i * kSize, kSize, registers[i]->flaws[lane]);
    }
  });
}

template <class Word>
void update(Warp& warp, const op::Atomic& atomic, Group group) {
  Request<sizeof(Word)> request(warp, atomic.place, AccessKind::atomic, group);
  require_defined(warp, atomic.value, group);
  require_defined(warp, atomic.expected, group);
  Register& result = warp.registers[atomic.result];
  result.flawed &= ~group.lanes;
  Values updated = warp.registers[atomic.value].values;
  for_each_lane(group.lanes, [&](int lane) {
    Word word = 0;
    if (!request.read(lane, &word))
      use_flawed({warp, lane, group.position}, *request.flaw_in(lane, 0, sizeof(Word)).origin);
    result.values[lane] = word;
    if (atomic.add) atomic.add(updated, result.values, updated, updated, only(lane));
    if (atomic.add || word == warp.registers[atomic.expected].values[lane]) word = static_cast<Word>(updated[lane]);
    request.write(lane, &word);
    request.pass_on_releases(lane);
  });
}

void with_word_type(int bytes, const auto& action) {
  switch (bytes) {
    case 1: return action(uint8_t{});
    case 2: return action(uint16_t{});
    case 4: return action(uint32_t{});
    default: return action(uint64_t{});
  }
}

/// Calls `action` with each part of the group that reaches one block's memory.
void for_each_memory(const Warp& warp, const Place& place, Group group, const auto& action) {
  if (!place.peer) return action(group);
  const Values ranks = warp.registers[*place.peer].values;
  for_each_party(
      group.lanes, [&](int lane) { return ranks[lane]; }, [&](Lanes party) { action(Group{group.position, party}); });
}

void move_words(Warp& warp, const op::Transfer& transfer, Group group) {
  return with_word_type(transfer.word_bytes, [&]<class Word>(Word) {
    const size_t count = transfer.words.size();
    if (count == 1) return move_words<Word, 1>(warp, transfer, group);
    if constexpr (sizeof(Word) >= 4) {
      if (count == 2) return move_words<Word, 2>(warp, transfer, group);
      if (count * sizeof(Word) == kWidestAccess)
        return move_words<Word, kWidestAccess / sizeof(Word)>(warp, transfer, group);
    }
    broken("an access moves 1, 2, 4, 8 or 16 bytes");
  });
}

}  // namespace

void execute(Warp& warp, const op::Transfer& transfer, Group group) {
  group.lanes &= transfer.lanes;
  if (group.lanes == 0) return;
  for_each_memory(warp, transfer.place, group, [&](Group part) { move_words(warp, transfer, part); });
}

void execute(Warp& warp, const op::Atomic& atomic, Group group) {
  for_each_memory(warp, atomic.place, group, [&](Group part) {
    with_word_type(atomic.bytes, [&]<class Word>(Word) { update<Word>(warp, atomic, part); });
  });
}

void execute(Warp& warp, const op::SharedAddress& step, Group group) {
  const Place& place = step.place;
  require_defined(warp, place.index, group);
  require_defined(warp, place.offset, group);
  const uint64_t start = kReservedSharedBytes + warp.grid.code.storages[place.storage].start;
  for_each_lane(group.lanes, [&](int lane) {
    const uint64_t index = warp.registers[place.offset].values[lane] + warp.registers[place.index].values[lane];
    warp.registers[step.result].set(only(lane), static_cast<uint32_t>(start + (index * place.buffer->type.bytes())));
  });
}

Memory shared_memory(ThreadBlock& block, int64_t start) {
  return {block.shared.data(),
          block.shared_contents.data(),
          &block.shared_flaws,
          &block.history,
          start,
          std::ssize(block.shared),
          0,
          &block};
}

ThreadBlock& block_of_rank(const Culprit& culprit, int64_t rank) {
  std::deque<ThreadBlock>& blocks = culprit.warp.block.cluster.blocks;
  if (rank >= 0 && rank < std::ssize(blocks)) return blocks[rank];
  throw fault(culprit, "out of bounds",
              fmt::format("reaches the block of rank {}, but its cluster has only {}", rank, blocks.size()));
}

Spot locate(Warp& warp, const Place& place, AccessKind kind, Group thread, int64_t bytes) {
  const int lane = first_lane(thread.lanes);
  const Memory memory = memory_of(warp, place, thread);
  PerLane<int64_t> addresses;
  find_addresses(warp, place, kind, thread, memory, bytes, addresses);
  return {memory, addresses[lane], element_at({warp, lane, thread.position}, place)};
}

void visit(const Warp& warp, Group group, ThreadBlock& host, const Access& access) {
  const bool is_guest = &host != &warp.block;
  if (!is_guest && is_generic(access.when.channel)) return;
  for_each_lane(is_guest ? group.lanes : 0, [&](int lane) {
    if (!warp.clocks[lane].has_heard_from(host.number)) throw unstarted_peer({warp, lane, group.position}, host);
  });
  host.visits.insert_or_assign({access.when.timeline(), access.when.warp, access.when.lanes, access.position}, access);
}

void require_visits_ended(const ThreadBlock& block) {
  if (block.visits.empty()) return;
  Clock known;
  for (const Warp& warp : block.warps) known = known.joined(known_to_any(warp, warp.members));
  for (auto [source, access] : block.visits) {
    access.when.lanes = known.behind(access.when);
    if (access.when.lanes != 0) throw early_exit(block, access);
  }
}

}  // namespace treadle::simulate
