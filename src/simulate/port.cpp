// Accesses through the asynchronous proxy, with their checks.

#include <cstring>

#include "simulate/memory.h"

namespace treadle::simulate {

Port::Port(const Warp& warp, Group issuers, const Clock& clock, const Epoch& when, AccessKind kind, Spot spot)
    : culprit_{warp, first_lane(issuers.lanes), issuers.position},
      spot_(std::move(spot)),
      access_{when, kind, issuers.position},
      view_{clock, warp.epoch(issuers.lanes), spot_.memory.owner ? Proxy::async_shared : Proxy::async_global} {
  if (spot_.memory.owner) visit(warp, issuers, *spot_.memory.owner, access_);
}

void Port::move(int64_t offset, Piece& piece, int first, int bytes) {
  const Memory& memory = spot_.memory;
  const int64_t address = spot_.address + offset;
  if (memory.history) {
    if (const auto other =
            memory.history->record(access_, view_, address, bytes, memory.data + address, piece.data.data() + first)) {
      throw race(culprit_, spot_.element.after(offset), access_, view_, *other);
    }
  }
  if (access_.kind == AccessKind::read) return read(offset, piece, first, bytes);
  write(offset, piece, first, bytes);
}

void Port::read(int64_t offset, Piece& piece, int first, int bytes) const {
  const Memory& memory = spot_.memory;
  const int64_t address = spot_.address + offset;
  std::memcpy(piece.data.data() + first, memory.data + address, bytes);
  for (int byte = 0; memory.contents && byte < bytes; ++byte) {
    const Content content = memory.contents[address + byte];
    if (content == Content::value) continue;
    piece.flawed |= 1U << (first + byte);
    if (piece.origin) continue;
    piece.origin = content == Content::flaw
                       ? memory.flaws->at(address + byte)
                       : origin_at(culprit_, Origin::Kind::unwritten, spot_.element.after(offset + byte));
  }
}

void Port::write(int64_t offset, const Piece& piece, int first, int bytes) {
  const Memory& memory = spot_.memory;
  const int64_t address = spot_.address + offset;
  culprit_.warp.grid.changes += std::memcmp(memory.data + address, piece.data.data() + first, bytes) != 0 ? 1 : 0;
  std::memcpy(memory.data + address, piece.data.data() + first, bytes);
  if (memory.contents) std::fill_n(memory.contents + address, bytes, Content::value);
  for (int byte = 0; piece.flawed != 0 && byte < bytes; ++byte) {
    if ((piece.flawed >> (first + byte) & 1) == 0) continue;
    if (!memory.flaws || !memory.contents) use_flawed(culprit_, *piece.origin);
    memory.contents[address + byte] = Content::flaw;
    (*memory.flaws)[address + byte] = piece.origin;
  }
}

}  // namespace treadle::simulate
