// The wording of each fault.

#pragma once

#include "simulate/machine.h"

namespace treadle::simulate {

struct Element {
  Buffer buffer;
  int64_t index = 0;

  Element after(int64_t bytes) const { return {buffer, index + (bytes / buffer->type.bytes())}; }
};

/// The one that is `bytes` bytes into the culprit's access.
inline Element element_at(const Culprit& culprit, const Place& place, int64_t bytes = 0) {
  return Element{place.buffer, culprit.wide(place.index)}.after(place.displacement + bytes);
}

/// "`A[4, 5]`", by the axes that the buffer had before it was flattened, where those are known.
std::string element_text(const Element& element);
/// "thread 3 of block (0, 1)", for the first of the lanes.
std::string thread_text(const Warp& warp, Lanes lanes);

/// "KIND: thread 3 of block 0 DEED"
KernelFault fault(const Culprit& culprit, std::string_view kind, std::string_view deed);

/// The culprit makes `access`. This also drops any suspicion.
KernelFault race(const Culprit& culprit, const Element& element, const Access& access, const Viewpoint& view,
                 const Access& other);
KernelFault out_of_bounds(const Culprit& culprit, const Place& place, AccessKind kind, int64_t bytes);
KernelFault misaligned(const Culprit& culprit, const Place& place, AccessKind kind, int64_t alignment, int64_t excess);

KernelFault registers_in_use(const Culprit& culprit, const Element& element, AccessKind kind, const Wgmmas::Use& use);
KernelFault unfenced_registers(const Culprit& culprit, const Element& element, std::optional<Position> store);

KernelFault unstarted_peer(const Culprit& culprit, const ThreadBlock& peer);
/// The block may have ended before this access to its shared memory.
KernelFault early_exit(const ThreadBlock& block, const Access& access);

KernelFault failed_requirement(const Culprit& culprit, const op::Require& requirement);
KernelFault bad_meeting(const Culprit& culprit, std::string_view reason);

/// Throws unless all the `wanted` lanes of the warp are in the group.
void require_lanes(const Warp& warp, Group group, Lanes wanted, Intrinsic intrinsic);

// stuck.cpp
/// The culprit is at another barrier than the one at which its block waits.
KernelFault other_barrier(const Culprit& culprit);
/// One of the two instructions is the block's barrier, and the other the named barrier that is the same hardware.
KernelFault barrier_zero_in_use(const Culprit& culprit, Position other);
/// No thread of the cluster can ever go on.
KernelFault stuck(const Cluster& cluster, int64_t unstarted_blocks);

/// A flaw that begins with the culprit; if at unwritten memory, at that element.
std::shared_ptr<const Origin> origin_at(const Culprit& culprit, Origin::Kind kind, const Element& element = {});
/// The culprit needs a value that has a flaw. Throws KernelFault or Suspected.
[[noreturn]] void use_flawed(const Culprit& culprit, const Origin& origin);

inline void require_defined(const Warp& warp, RegisterId id, Group group) {
  const Register& value = warp.registers[id];
  if (const Lanes lanes = value.flawed & group.lanes) [[unlikely]] {
    use_flawed({warp, first_lane(lanes), group.position}, *value.flaws[first_lane(lanes)].origin);
  }
}

}  // namespace treadle::simulate
