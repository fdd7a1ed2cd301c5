// The instructions that work on fragments of matrices. ir/instructions.h says where each element lies.

#include <algorithm>
#include <cstring>

#include "simulate/builder.h"
#include "simulate/memory.h"

namespace treadle::simulate {
namespace {

using Origins = std::vector<std::shared_ptr<const Origin>>;
using Words = std::span<const RegisterId>;

constexpr int kCoreRows = 8;  // matrices are made of blocks of 8 rows of 16 bytes
constexpr int kLanesPerRow = 4;
constexpr int kRowsPerWarp = Wgmma::kRows / kWarpsPerGroup;

int elements_per_word(DataType type) { return std::max(32 / type.bits, 1); }
uint64_t mask_of(DataType type) { return Flaw::kAllBits >> (64 - type.bits); }

/// A double holds every operand, and every sum of integers, exactly.
double to_number(DataType type, uint64_t bits) {
  if (type == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return type.is_float() ? float_from_bits(type, bits) : static_cast<double>(wrap_to(type, static_cast<int64_t>(bits)));
}

uint64_t to_bits(DataType type, double number, bool saturates) {
  if (type == kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  if (type.is_float()) return float_to_bits(type, number);
  return static_cast<uint32_t>(
      static_cast<int64_t>(saturates ? std::clamp<double>(number, INT32_MIN, INT32_MAX) : number));
}

/// A, or the transpose of B. A flaw spoils every sum that its row takes part in.
struct Factor {
  Factor(DataType type, int rows, int depth)
      : type(type), depth(depth), numbers(size_t{1} * rows * depth), flaws(rows) {}

  void set(int row, int k, uint64_t bits) {
    constexpr uint64_t kTf32Bits = 0xFFFFE000;
    numbers[(row * depth) + k] = to_number(type, bits & (type == kFloat32 ? kTf32Bits : mask_of(type)));
  }

  DataType type;
  int depth;
  std::vector<double> numbers;
  Origins flaws;
};

Factor factor_in_registers(const Warp& warp, Words words, DataType type, int rows, int depth) {
  Factor factor(type, rows, depth);
  const int count = elements_per_word(type);
  const int cores = rows / kCoreRows;
  for (int word = 0; word < std::ssize(words); ++word) {
    const Register& source = warp.registers[words[word]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int row = (lane / kLanesPerRow) + (word % cores * kCoreRows);
      const int first = count * ((lane % kLanesPerRow) + (word / cores * kLanesPerRow));
      for (int i = 0; i < count; ++i) factor.set(row, first + i, source.values[lane] >> (i * type.bits));
      if (has_lane(source.flawed, lane)) factor.flaws[row] = source.flaws[lane].origin;
    }
  }
  return factor;
}

/// How products join the sums.
struct Accumulation {
  DataType type;
  Lanes keeping;  ///< the other lanes start from zero
  double sign = 1;
  bool saturates = false;
};

void accumulate(Warp& warp, Words sums, const Factor& a, const Factor& b, const Accumulation& how) {
  const DataType type = how.type;
  const int count = elements_per_word(type);
  for (int word = 0; word < std::ssize(sums); ++word) {
    Register& sum = warp.registers[sums[word]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const bool keeps = has_lane(how.keeping, lane);
      Flaw flaw = keeps ? sum.flaw(lane) : Flaw();
      uint64_t bits = 0;
      for (int part = 0; part < count; ++part) {
        const int i = (word * count) + part;
        const int row = (lane / kLanesPerRow) + (i / 2 % 2 * kCoreRows);
        const int column = (i / 4 * kCoreRows) + (lane % kLanesPerRow * 2) + (i % 2);
        const int shift = part * type.bits;
        double products = 0;
        for (int k = 0; k < a.depth; ++k)
          products += a.numbers[(row * a.depth) + k] * b.numbers[(column * a.depth) + k];
        const double before = keeps ? to_number(type, sum.values[lane] >> shift & mask_of(type)) : 0;
        bits |= to_bits(type, before + (how.sign * products), how.saturates) << shift;
        if (const auto& origin = a.flaws[row] ? a.flaws[row] : b.flaws[column]) {
          flaw = {flaw.bits | mask_of(type) << shift, origin};
        }
      }
      sum.values[lane] = bits;
      sum.set_flaw(lane, std::move(flaw));
    }
  }
}

/// A matrix in shared memory, as a descriptor gives it.
class Described {
 public:
  Described(uint64_t descriptor, bool is_transposed)
      : start_(field(descriptor, 0) - kReservedSharedBytes),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        swizzle_(descriptor >> 62 == 0 ? 0 : 256 >> (descriptor >> 62)),
        is_transposed_(is_transposed) {
    if ((descriptor >> 49 & 7) != 0) throw refusal("a `wgmma` whose descriptor has a base offset");
  }

  /// `when` is the epoch of the `wgmma`, which the warp reads these rows for.
  Factor read(Warp& warp, Position position, const Epoch& when, DataType type, int first_row, int rows) const {
    const int size = type.bytes();
    const int count = Piece::kBytes / size;
    const Clock clock = known_to_any(warp, kAllLanes);
    const Spot spot = buffer_at({warp, 0, position});
    Port port(warp, {position, kAllLanes}, clock, when, AccessKind::read, spot);
    Factor factor(type, rows, Wgmma::kDepthBytes / size);
    const auto [rows_per_piece, depth_per_piece] = is_transposed_ ? std::pair(count, 1) : std::pair(1, count);
    for (int row = 0; row < rows; row += rows_per_piece) {
      for (int k = 0; k < factor.depth; k += depth_per_piece) {
        const int64_t address = swizzled(start_ + offset_of(first_row + row, k, size), swizzle_);
        if (address < spot.memory.start || address + Piece::kBytes > spot.memory.end) {
          throw fault({warp, 0, position}, "out of bounds",
                      fmt::format("gives a `wgmma` a matrix that starts in `{}`, but whose row {} lies outside it",
                                  spot.element.buffer, first_row + row))
              .help("check the descriptor's offsets, which count 16 bytes, and its swizzle");
        }
        Piece piece;
        port.move(address - spot.address, piece);
        for (int i = 0; i < count; ++i) {
          uint64_t bits = 0;
          std::memcpy(&bits, &piece.data[size_t{1} * i * size], size);
          const int own_row = row + (i % rows_per_piece);
          factor.set(own_row, k + (i % depth_per_piece), bits);
          if ((piece.flawed >> (i * size) & ((1 << size) - 1)) != 0) factor.flaws[own_row] = piece.origin;
        }
      }
    }
    return factor;
  }

 private:
  static int64_t field(uint64_t descriptor, int bit) { return static_cast<int64_t>(descriptor >> bit & 0x3FFF) << 4; }

  /// Before the swizzle. A line is what is contiguous: part of a row, or of a column if the matrix is transposed.
  int64_t offset_of(int64_t row, int64_t k, int size) const {
    const int64_t width = std::max(swizzle_, Piece::kBytes);
    const int64_t line = is_transposed_ ? k : row;
    const int64_t byte = (is_transposed_ ? row : k) * size;
    const auto [per_core, per_panel] =
        is_transposed_ && swizzle_ == 0 ? std::pair(leading_, stride_) : std::pair(stride_, leading_);
    return (line / kCoreRows * per_core) + (line % kCoreRows * width) + (byte / width * per_panel) + (byte % width);
  }

  /// The first element of the buffer in which the matrix starts, with the bounds of its allocation.
  Spot buffer_at(const Culprit& culprit) const {
    const Code& code = culprit.warp.grid.code;
    ThreadBlock& block = culprit.warp.block;
    const auto spot_in = [&](const Storage& storage, const Buffer& buffer, int64_t start) {
      Memory memory = shared_memory(block, storage.start);
      if (storage.owner->scope == Scope::shared) memory.end = storage.start + storage.bytes;
      return Spot{memory, storage.start + start, {buffer}};
    };
    for (const auto& [buffer, number, start, bytes] : code.addressed) {
      const Spot spot = spot_in(code.storages[number], buffer, start);
      if (start_ >= spot.address && start_ < spot.address + bytes) return spot;
    }
    for (const Storage& storage : code.storages) {
      if (!is_shared(storage.owner->scope)) continue;
      const Spot spot = spot_in(storage, storage.owner, 0);
      if (start_ >= spot.memory.start && start_ < spot.memory.end) return spot;
    }
    throw fault(culprit, "out of bounds", "gives a `wgmma` a descriptor whose address is in no shared buffer");
  }

  int64_t start_;
  int64_t leading_;
  int64_t stride_;
  int swizzle_;
  bool is_transposed_;
};

using Warpgroup = std::array<Warp*, kWarpsPerGroup>;

uint64_t common_descriptor(const Warpgroup& warps, RegisterId id, Position position) {
  const uint64_t descriptor = warps[0]->registers[id].values[0];
  for (const Warp* const warp : warps) {
    const Values& values = warp->registers[id].values;
    if (const Lanes others = lanes_where(kAllLanes, [&](int lane) { return values[lane] != descriptor; })) {
      throw fault({*warp, first_lane(others), position}, "invalid operand",
                  "gives a `wgmma` another descriptor than the first thread of its warpgroup does");
    }
  }
  return descriptor;
}

/// It is one operation of the warpgroup: a thread that has waited for it knows that all four warps have got this far,
/// and that their reads are over.
void multiply(const Warpgroup& warps, const op::MultiplyAsync& step, Position position) {
  const SiteScope here(warps[0]->grid.code.sites[position]);
  const Wgmma& form = step.form;
  const Epoch when = warps[0]->epoch(kAllLanes, Channel::wgmma);
  const Described in_b(common_descriptor(warps, step.b, position), form.transposes_b);
  std::optional<Described> in_a;
  if (step.a.size() == 1) in_a.emplace(common_descriptor(warps, step.a[0], position), form.transposes_a);
  Knowledge knowledge;
  knowledge.add(when);
  for (int part = 0; part < kWarpsPerGroup; ++part) {
    Warp& warp = *warps[part];
    const Factor a = in_a ? in_a->read(warp, position, when, form.a, part * kRowsPerWarp, kRowsPerWarp)
                          : factor_in_registers(warp, step.a, form.a, kRowsPerWarp, form.k());
    const Factor b = in_b.read(warp, position, when, form.b, 0, form.n);
    const Lanes keeping =
        lanes_where(kAllLanes, [&](int lane) { return warp.registers[step.accumulates].values[lane] != 0; });
    accumulate(warp, step.sums, a, b, {form.d, keeping, form.negates_a == form.negates_b ? 1.0 : -1.0});
    knowledge.take_from(warp, kAllLanes);
  }
  for (Warp* const warp : warps) {
    ++warp->wgmmas.started;
    warp->wgmmas.latest = knowledge;
    Waiter{warp, {position, kAllLanes}}.wake();
  }
}

}  // namespace

Lanes execute(Warp& warp, const op::MoveMatrices& step, Group group) {
  require_lanes(warp, group, kAllLanes, step.intrinsic);
  constexpr uint64_t kHalf = 0xFFFF;
  const bool loads = step.intrinsic == Intrinsic::ldmatrix;
  for (const RegisterId id : loads ? step.fragments : step.row) warp.registers[id].set(kAllLanes, 0);
  struct Half {
    Register& word;
    int lane;
    int shift;
  };
  for (int matrix = 0; matrix < std::ssize(step.fragments); ++matrix) {
    for (int i = 0; i < kCoreRows * kCoreRows; ++i) {
      const auto [row, column] =
          step.transposes ? std::pair(i % kCoreRows, i / kCoreRows) : std::pair(i / kCoreRows, i % kCoreRows);
      const Half in_row{warp.registers[step.row[column / 2]], (matrix * kCoreRows) + row, column % 2 * 16};
      const Half in_fragment{warp.registers[step.fragments[matrix]], i / 2, i % 2 * 16};
      const Half& from = loads ? in_row : in_fragment;
      const Half& to = loads ? in_fragment : in_row;
      to.word.values[to.lane] |= (from.word.values[from.lane] >> from.shift & kHalf) << to.shift;
      if (const Flaw flaw = from.word.flaw(from.lane); (flaw.bits >> from.shift & kHalf) != 0) {
        to.word.set_flaw(to.lane,
                         {to.word.flaw(to.lane).bits | (flaw.bits >> from.shift & kHalf) << to.shift, flaw.origin});
      }
    }
  }
  return group.lanes;
}

Lanes execute(Warp& warp, const op::Multiply& step, Group group) {
  require_lanes(warp, group, kAllLanes, Intrinsic::mma);
  const Mma& form = step.form;
  accumulate(warp, step.sums, factor_in_registers(warp, step.a, form.a, form.m, form.k),
             factor_in_registers(warp, step.b, form.b, form.n, form.k),
             {form.d, form.c_pointer ? kAllLanes : 0, 1, form.saturates});
  return group.lanes;
}

Lanes execute(Warp& warp, const op::MultiplyAsync& step, Group group) {
  require_lanes(warp, group, kAllLanes, Intrinsic::wgmma);
  for (const RegisterId id : {step.a.size() == 1 ? step.a[0] : 0, step.b, step.accumulates})
    require_defined(warp, id, group);
  warp.suspend(group);
  Warpgroup warps{};
  for (uint32_t part = 0; part < kWarpsPerGroup; ++part) {
    const uint32_t number = (warp.number / kWarpsPerGroup * kWarpsPerGroup) + part;
    if (number >= warp.block.warps.size()) return 0;
    warps[part] = &warp.block.warps[number];
    if (std::ranges::count(warps[part]->waiting, group.position, &Group::position) == 0) return 0;
  }
  multiply(warps, step, group.position);
  return 0;
}

Lanes execute(Warp& warp, const op::OrderWgmmas& step, Group group) {
  require_lanes(warp, group, kAllLanes, step.intrinsic);
  Wgmmas& wgmmas = warp.wgmmas;
  if (step.intrinsic == Intrinsic::wgmma_fence) {
    ++wgmmas.fences;
  } else if (step.intrinsic == Intrinsic::wgmma_commit) {
    wgmmas.committed.push_back({wgmmas.started, wgmmas.latest});
  } else if (std::ssize(wgmmas.committed) > step.pending) {
    const auto pending = wgmmas.committed.end() - step.pending;
    wgmmas.ended = std::prev(pending)->last;
    std::prev(pending)->knowledge.give_to(warp, kAllLanes);
    wgmmas.committed.erase(wgmmas.committed.begin(), pending);
  }
  return group.lanes;
}

}  // namespace treadle::simulate
