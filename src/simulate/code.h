// A kernel as a flat list of instructions, so that a thread's whole state is its registers and a position, and it can
// be suspended anywhere.

#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "ir/function.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "simulate/arithmetic.h"
#include "simulate/clock.h"

namespace treadle::simulate {

/// Register 0 always holds zero.
using RegisterId = uint32_t;
using Position = uint32_t;

inline constexpr Position kMostInstructions = Position{1} << 24;

/// What a parameter or an allocation owns. Views share it.
struct Storage {
  Buffer owner;
  /// Of a parameter, its number. Otherwise its first byte in the thread's or the block's memory.
  int64_t start = 0;
  int64_t bytes = 0;  ///< of a local or a static shared allocation
  bool is_written = false;
};

/// The element `buffer[index]`. The registers hold int64s.
struct Place {
  Buffer buffer;
  uint32_t storage = 0;
  RegisterId index = 0;
  RegisterId extent = 0;         ///< of the buffer, in its elements
  RegisterId offset = 0;         ///< likewise
  RegisterId storage_bytes = 0;  ///< of the storage's owner
  std::optional<RegisterId> peer;
  int displacement = 0;  ///< the access starts so many bytes after the element
  int alignment = 0;     ///< 0: the size of the access
};

/// A shared buffer whose address a kernel takes as a number.
struct Addressed {
  Buffer buffer;
  uint32_t storage;
  int64_t start;  ///< within the storage
  int64_t bytes;
};

enum class AccessKind : uint8_t { read, write, atomic };

namespace op {

struct Compute {
  LaneFunction function;
  RegisterId result;
  std::array<RegisterId, 3> operands;
  uint8_t moved_operands;  ///< so many of the first have their bits only moved, masked or merged
};

struct Choose {
  RegisterId result;
  RegisterId condition;
  RegisterId then;
  RegisterId otherwise;
};

/// Follows a division. Where the divisor is zero, the result is flawed.
struct CheckDivisor {
  RegisterId result;
  RegisterId divisor;
};

/// One load or store, of adjacent words.
struct Transfer {
  AccessKind kind;
  Place place;
  int word_bytes;
  std::vector<RegisterId> words;
  Channel channel = Channel::threads;
  Lanes lanes = kAllLanes;  ///< the others skip it
};

/// Adds `value`; or, with no `add`, stores it where `expected` is found.
struct Atomic {
  Place place;
  int bytes;
  LaneFunction add;
  RegisterId result;
  RegisterId value;
  RegisterId expected;
};

/// Makes a local allocation uninitialised.
struct Forget {
  uint32_t storage;
};

/// Jumps unless the condition holds, and so always for register 0.
struct Branch {
  RegisterId condition = 0;
  Position target = 0;
};

/// The end of a `while` loop's body, where a thread may be waiting for another.
struct Repeat {
  Position target;
};

struct Exit {};
struct Fence {};

struct BlockBarrier {
  Intrinsic intrinsic;
  RegisterId result = 0;  ///< if it takes a vote
  RegisterId vote = 0;
};

struct ReadClock {
  RegisterId result;
};

struct SharedAddress {
  Place place;
  RegisterId result;
};

/// The lanes that happen to take this step together.
struct ActiveLanes {
  RegisterId result;
};

/// Waits for the living lanes in `mask`. If it has no result and is no `warp_sync`, that is all that it does.
struct Meeting {
  Intrinsic intrinsic;
  RegisterId mask;
  RegisterId result = 0;
  RegisterId value = 0;
  RegisterId selector = 0;
  RegisterId width = 0;
};

struct Require {
  RegisterId condition;
  std::string failure;
};

struct Print {
  std::string format;
  std::vector<RegisterId> values;
};

// barriers.cpp

struct NamedBarrier {
  bool waits;
  RegisterId id;
  RegisterId threads;
};

struct ClusterArrive {};
struct ClusterWait {};

/// Only each block's first thread takes part.
struct GridBarrier {};

struct LimitRegisters {
  int64_t count;
};

// mbarrier.cpp

struct UseMbarrier {
  Intrinsic intrinsic;
  Place place;
  RegisterId value = 0;  ///< the count, the bytes or the parity
  RegisterId result = 0;
};

// copies.cpp

struct CommitCopies {
  Channel channel;
};

struct AwaitCopies {
  Channel channel;
  int64_t pending;
};

struct ProxyFence {
  Proxy proxy;
};

struct BulkCopy {
  Place to;
  Place from;
  RegisterId bytes;
  std::optional<Place> barrier;
};

struct TensorCopy {
  Place tile;
  Place tensor;
  int64_t map;
  std::vector<RegisterId> corner;
  std::optional<Place> barrier;      ///< of a load
  std::optional<RegisterId> blocks;  ///< of a multicast
};

// tensor_cores.cpp. Transfers fill the registers of these, and empty them.

/// Between lanes that each hold a row of an 8 x 8 matrix, and lanes that each hold two elements of every matrix.
struct MoveMatrices {
  Intrinsic intrinsic;
  bool transposes;
  std::vector<RegisterId> row;
  std::vector<RegisterId> fragments;
};

struct Multiply {
  Mma form;
  std::vector<RegisterId> a;
  std::vector<RegisterId> b;
  std::vector<RegisterId> sums;
};

struct MultiplyAsync {
  Wgmma form;
  std::vector<RegisterId> a;  ///< its words, or only its descriptor
  RegisterId b;
  RegisterId accumulates;
  std::vector<RegisterId> sums;
};

/// A fence, a commit or a wait.
struct OrderWgmmas {
  Intrinsic intrinsic;
  int64_t pending = 0;
};

}  // namespace op

/// For the large and rare, so that the common instructions lie close together.
template <class Op>
using Boxed = std::shared_ptr<const Op>;

using Instruction =
    std::variant<op::Compute, op::Choose, op::CheckDivisor, op::Transfer, op::Atomic, op::Forget, op::Branch,
                 op::Repeat, op::Exit, op::BlockBarrier, op::Fence, op::ActiveLanes, op::Meeting, op::Require,
                 op::Print, op::ReadClock, op::SharedAddress, op::NamedBarrier, op::ClusterArrive, op::ClusterWait,
                 op::GridBarrier, op::LimitRegisters, op::UseMbarrier, op::CommitCopies, op::AwaitCopies,
                 op::ProxyFence, Boxed<op::BulkCopy>, Boxed<op::TensorCopy>, op::MoveMatrices, Boxed<op::Multiply>,
                 Boxed<op::MultiplyAsync>, op::OrderWgmmas>;

struct Code {
  Function kernel;
  std::vector<Instruction> instructions;
  std::vector<Site> sites;  ///< one for each instruction
  std::vector<Storage> storages;
  std::vector<Addressed> addressed;
  std::array<int64_t, 3> cluster = {1, 1, 1};
  bool has_wgmma = false;

  // What the registers hold at the start. No instruction writes these.
  RegisterId registers = 0;
  std::map<RegisterId, uint64_t> constants;
  std::map<RegisterId, size_t> scalar_parameters;
  std::map<RegisterId, ThreadAxis> thread_indices;

  int64_t local_bytes = 0;
  int64_t static_shared_bytes = 0;
  int64_t dynamic_shared_start = 0;
};

/// Of a transfer or an atomic.
inline std::pair<const Place&, AccessKind> access_at(const Code& code, Position position) {
  const Instruction& instruction = code.instructions[position];
  if (const auto* transfer = std::get_if<op::Transfer>(&instruction)) return {transfer->place, transfer->kind};
  return {std::get<op::Atomic>(instruction).place, AccessKind::atomic};
}

/// `kernel` is as lower/lower.h describes it, with its lanes packed. Throws DeviceError for what only a GPU can run.
Code translate(const Function& kernel);

}  // namespace treadle::simulate
