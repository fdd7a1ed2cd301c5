// Memory, for the instructions that reach more of it than a few words for each thread.

#pragma once

#include "simulate/faults.h"
#include "support/function_ref.h"

namespace treadle::simulate {

/// Where one thread's pointer leads.
struct Spot {
  Memory memory;
  int64_t address;
  Element element;
};

/// Checks the bounds and the alignment of an access by the group's one thread.
Spot locate(Warp& warp, const Place& place, AccessKind kind, Group thread, int64_t bytes);

Memory shared_memory(ThreadBlock& block, int64_t start = 0);
/// In the culprit's cluster.
ThreadBlock& block_of_rank(const Culprit& culprit, int64_t rank);

/// A block's shared memory exists from when it starts until its last thread ends. These check the accesses that may
/// fall outside that time: those of other blocks, and those that are asynchronous.
void visit(const Warp& warp, Group group, ThreadBlock& host, const Access& access);
void require_visits_ended(const ThreadBlock& block);

// port.cpp

/// What a bulk copy or a `wgmma` moves at once.
struct Piece {
  static constexpr int kBytes = 16;

  std::array<std::byte, kBytes> data{};
  uint16_t flawed = 0;  ///< a bit for each byte
  std::shared_ptr<const Origin> origin;
};

/// The reads, or the writes, that one instruction makes near a spot through the asynchronous proxy.
class Port {
 public:
  /// `clock` is what the `issuers` know, and `when` what others must come to know to be ordered after it.
  Port(const Warp& warp, Group issuers, const Clock& clock, const Epoch& when, AccessKind kind, Spot spot);

  int64_t address() const { return spot_.address; }

  /// Moves `bytes` bytes between the piece, from its byte `first`, and the memory `offset` bytes after the spot.
  void move(int64_t offset, Piece& piece, int first = 0, int bytes = Piece::kBytes);

 private:
  void read(int64_t offset, Piece& piece, int first, int bytes) const;
  void write(int64_t offset, const Piece& piece, int first, int bytes);

  Culprit culprit_;
  Spot spot_;
  Access access_;
  Viewpoint view_;
};

/// Where a swizzle of 0, 32, 64 or 128 bytes puts an address of shared memory.
constexpr int64_t swizzled(int64_t address, int swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - Piece::kBytes));
}

// mbarrier.cpp

/// The thread starts a copy that counts on the barrier. `move` makes its accesses, at the epoch that it is given.
void count_copy(Warp& warp, Group thread, const Spot& barrier, int64_t bytes, FunctionRef<void(const Epoch&)> move);

}  // namespace treadle::simulate
