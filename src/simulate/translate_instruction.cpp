// From the intrinsics that are PTX instructions to the simulator's own. Wherever each thread moves a few words, that
// is an ordinary transfer, with all of its checks.

#include <algorithm>

#include "ir/calls.h"
#include "ir/operators.h"
#include "simulate/builder.h"

namespace treadle::simulate {
namespace {

constexpr int kBulkAlignment = 16;
constexpr int kBoxAlignment = 128;
constexpr int kMatrixRows = 8;

DataType word_of(DataType element) { return element.bits == 64 ? kUInt64 : kUInt32; }

class InstructionTranslator {
 public:
  InstructionTranslator(Builder& builder, const Call& call) : out_(builder), call_(call) {}

  Value translate() && {
    using enum Intrinsic;
    switch (call_.intrinsic) {
      case system_fence: out_.emit(op::Fence{}); break;
      case grid_sync: synchronize_grid(); break;
      case sync_and:
      case sync_or: out_.emit(op::BlockBarrier{call_.intrinsic, result(), scalar(0)}); break;
      case ballot: out_.emit(op::Meeting{ballot, scalar(0), result(), 0, scalar(1)}); break;
      case elect: out_.emit(op::Meeting{elect, *out_.fixed(kAllLanes), result()}); break;
      case named_sync:
      case named_arrive: emit_for_warp(op::NamedBarrier{call_.intrinsic == named_sync, scalar(0), scalar(1)}); break;
      case cluster_arrive: out_.emit(op::ClusterArrive{}); break;
      case cluster_wait: out_.emit(op::ClusterWait{}); break;
      case clock: out_.emit(op::ReadClock{result()}); break;
      case shared_address: take_address(); break;
      case set_register_limit: emit_for_warp(op::LimitRegisters{number(1)}); break;
      case cp_async: copy_async(); break;
      case cp_async_commit: out_.emit(op::CommitCopies{Channel::cp_async}); break;
      case cp_async_wait: out_.emit(op::AwaitCopies{Channel::cp_async, number(0)}); break;
      case cp_async_arrive:
      case mbarrier_arrive: out_.emit(op::UseMbarrier{call_.intrinsic, place(0)}); break;
      case mbarrier_init:
      case mbarrier_arrive_expecting:
      case mbarrier_expect:
      case mbarrier_wait: out_.emit(op::UseMbarrier{call_.intrinsic, place(0), scalar(1)}); break;
      case mbarrier_test: out_.emit(op::UseMbarrier{call_.intrinsic, place(0), scalar(1), result()}); break;
      case proxy_fence: fence_proxies(text_operand(call_, 0)); break;
      case tensor_load: load_box(); break;
      case tensor_store: store_box(); break;
      case bulk_copy: copy_bytes(); break;
      case bulk_commit:
        for (const Channel each : {Channel::bulk_reads, Channel::bulk_writes}) out_.emit(op::CommitCopies{each});
        break;
      case bulk_wait:
        out_.emit(op::AwaitCopies{Channel::bulk_reads, number(0)});
        if (number(1) == 0) out_.emit(op::AwaitCopies{Channel::bulk_writes, number(0)});
        break;
      case ldmatrix: load_matrices(); break;
      case stmatrix: store_matrices(); break;
      case mma: multiply(Mma::from(call_)); break;
      case wgmma: multiply(Wgmma::from(call_)); break;
      case wgmma_fence:
      case wgmma_commit: emit_for_warp(op::OrderWgmmas{call_.intrinsic}); break;
      case wgmma_wait: emit_for_warp(op::OrderWgmmas{wgmma_wait, number(0)}); break;
      case sleep: scalar(0); break;
      case mbarrier_init_fence:  // every barrier here releases all that came before it
      case pin_registers: break;
      default: throw refusal(fmt::format("`{}`", call_.intrinsic));
    }
    return std::move(result_);
  }

 private:
  // Operands. Their registers stay taken until the end of the call.

  int64_t number(size_t position) const { return constant_operand(call_, position); }
  RegisterId scalar(size_t position) { return *words_.emplace_back(out_.scalar(call_.operands[position])); }
  RegisterId result() { return *result_.emplace_back(out_.temporary()); }
  Pointer pointer(const Expr& operand) { return pointers_.emplace_back(out_.pointer(operand)); }
  Pointer pointer(size_t position) { return pointer(call_.operands[position]); }
  Place place(size_t position) { return pointer(position).place(); }

  void converge() { out_.emit(op::Meeting{call_.intrinsic, *out_.fixed(kAllLanes)}); }

  void emit_for_warp(Instruction instruction) {
    converge();
    out_.emit(std::move(instruction));
  }

  template <class Op>
  void emit_boxed(Op step) {
    out_.emit(std::make_shared<const Op>(std::move(step)));
  }

  void synchronize_grid() {
    out_.emit(op::BlockBarrier{call_.intrinsic});
    out_.emit(op::GridBarrier{});
    out_.emit(op::BlockBarrier{call_.intrinsic});
  }

  void take_address() {
    const Pointer at = pointer(0);
    const std::optional<int64_t> offset = at.buffer->offset ? as_int(at.buffer->offset) : 0;
    const std::optional<int64_t> extent = as_int(at.buffer->shape[0]);
    const int bytes = at.buffer->type.bytes();
    if (offset && extent && std::ranges::count(out_.code.addressed, at.buffer, &Addressed::buffer) == 0) {
      out_.code.addressed.push_back({at.buffer, at.storage, *offset * bytes, *extent * bytes});
    }
    out_.emit(op::SharedAddress{at.place(), result()});
  }

  // Copies

  void copy_async() {
    const auto size = static_cast<int>(number(2));
    const DataType type = kUInt32.with_lanes(size / 4);
    const Pointer to = pointer(0);
    const Pointer from = pointer(1);
    const Value words = out_.temporaries_for(type);
    const auto read_all = [&] { out_.transfer(AccessKind::read, from, type, words, Channel::cp_async); };
    if (is_constant(call_.operands[3], size)) {
      read_all();
    } else {
      const Word count = out_.scalar(call_.operands[3]);
      out_.emit(op::Require{*compare(BinaryOp::le, count, size),
                            fmt::format("invalid operand: `src_size` is not from 0 to {}", size)});
      out_.fork(compare(BinaryOp::eq, count, size), read_all, [&] { read_part(from, count, size, words); });
    }
    out_.transfer(AccessKind::write, to, type, words, Channel::cp_async);
  }

  Word compare(BinaryOp op, const Word& count, int bound) {
    return out_.compute(binary_function(op, kUInt32), {count, out_.fixed(bound)});
  }

  /// Fewer than `size` bytes, and then zeros.
  void read_part(const Pointer& from, const Word& count, int size, const Value& words) {
    out_.assign(words, Value(words.size(), out_.fixed(0)));
    std::vector<Position> exits;
    for (int i = 0; i < size - 1; ++i) {
      exits.push_back(out_.emit(op::Branch{*compare(BinaryOp::gt, count, i)}));
      const Word byte = out_.load(i == 0 ? from.aligned(size) : from.displaced(i), uint_type(8), Channel::cp_async)[0];
      out_.compute(binary_function(BinaryOp::shift_left, kUInt32), {byte, out_.fixed(uint64_t{8} * (i % 4))}, 1, byte);
      out_.compute(binary_function(BinaryOp::bit_or, kUInt32), {words[i / 4], byte}, 2, words[i / 4]);
    }
    for (const Position branch : exits) out_.land(branch);
  }

  void fence_proxies(std::string_view space) {
    if (space != "global") out_.emit(op::ProxyFence{Proxy::async_shared});
    if (space != "shared") out_.emit(op::ProxyFence{Proxy::async_global});
  }

  void copy_bytes() {
    const Pointer to = pointer(0).aligned(kBulkAlignment);
    op::BulkCopy copy{to.place(), pointer(1).aligned(kBulkAlignment).place(), scalar(2)};
    if (pointed_at(call_.operands[3])) copy.barrier = place(3);
    out_.mark_written(to);
    emit_boxed(std::move(copy));
  }

  op::TensorCopy box_copy(size_t map_position, size_t first_coordinate) {
    const Call& map = *call_.operands[map_position].as<Call>();
    ensure(map.intrinsic == Intrinsic::tensor_map_parameter, "the host makes every tensor map");
    op::TensorCopy copy{pointer(1).aligned(kBoxAlignment).place(), pointer(map.operands[0]).place(),
                        constant_operand(map, 1)};
    for (size_t i = first_coordinate; i < call_.operands.size(); ++i) copy.corner.push_back(scalar(i));
    return copy;
  }

  void load_box() {
    op::TensorCopy copy = box_copy(3, 7);
    copy.barrier = place(2);
    if (!is_constant(call_.operands[4], 0)) copy.blocks = scalar(4);
    emit_boxed(std::move(copy));
  }

  void store_box() {
    op::TensorCopy copy = box_copy(2, 4);
    out_.code.storages[copy.tensor.storage].is_written = true;
    emit_boxed(std::move(copy));
  }

  // Tensor cores

  void move_fragment(AccessKind kind, const Pointer& at, DataType element, const Value& words,
                     Channel channel = Channel::threads) {
    const DataType word = word_of(element);
    for (int i = 0; i < std::ssize(words); ++i)
      out_.transfer(kind, at.displaced(i * word.bytes()), word, {words[i]}, channel);
  }

  /// Registers for a lane's share of so many elements.
  Value fragment(int elements, DataType type) {
    return out_.temporaries(elements * type.bytes() / word_of(type).bytes() / kWarpSize);
  }

  Value load_fragment(const Pointer& from, int elements, DataType type, Channel channel = Channel::threads) {
    Value words = fragment(elements, type);
    move_fragment(AccessKind::read, from, type, words, channel);
    return words;
  }

  /// Each of the first lanes accesses one row.
  void move_rows(AccessKind kind, const Pointer& at, const Value& row, int64_t matrices) {
    const Lanes lanes = kAllLanes >> (kWarpSize - (kMatrixRows * matrices));
    out_.transfer(kind, at, kUInt32.with_lanes(4), row, Channel::threads, lanes);
  }

  void load_matrices() {
    const Pointer from = pointer(3);
    const Value row = out_.temporaries(4);
    const Value fragments = out_.temporaries(number(1));
    converge();
    move_rows(AccessKind::read, from, row, number(1));
    out_.emit(op::MoveMatrices{call_.intrinsic, number(0) != 0, registers_of(row), registers_of(fragments)});
    // A lane that has its elements knows that every row has been read.
    out_.emit(op::Meeting{Intrinsic::warp_sync, *out_.fixed(kAllLanes)});
    for (size_t i = 0; i < fragments.size(); ++i)
      out_.transfer(AccessKind::write, pointer(4 + i), kUInt32, {fragments[i]});
  }

  void store_matrices() {
    const Pointer to = pointer(0);
    const Value row = out_.temporaries(4);
    const Value fragments = out_.temporaries(number(2));
    move_fragment(AccessKind::read, pointer(1), kUInt32, fragments);
    emit_for_warp(op::MoveMatrices{call_.intrinsic, number(3) != 0, registers_of(row), registers_of(fragments)});
    move_rows(AccessKind::write, to, row, number(2));
  }

  void multiply(const Mma& mma) {
    const Value a = load_fragment(pointer(mma.a_pointer), mma.m * mma.k, mma.a);
    const Value b = load_fragment(pointer(mma.b_pointer), mma.k * mma.n, mma.b);
    const Value sums = fragment(mma.m * mma.n, mma.d);
    if (mma.c_pointer) move_fragment(AccessKind::read, pointer(mma.c_pointer), mma.c, sums);
    converge();
    emit_boxed(op::Multiply{mma, registers_of(a), registers_of(b), registers_of(sums)});
    move_fragment(AccessKind::write, pointer(mma.d_pointer), mma.d, sums);
  }

  void multiply(const Wgmma& wgmma) {
    constexpr int kRowsPerWarp = Wgmma::kRows / kWarpsPerGroup;
    out_.code.has_wgmma = true;
    const Pointer d = pointer(wgmma.d_pointer);
    const Value controls = out_.scalars(std::array{wgmma.b_descriptor, wgmma.accumulates});
    const bool has_registers = wgmma.a_source.type().is_handle();
    const Pointer source = has_registers ? pointer(wgmma.a_source) : Pointer();
    // The thread reads A first, since that may not be the sum of a `wgmma` that still runs.
    const Value a =
        has_registers ? load_fragment(source, kRowsPerWarp * wgmma.k(), wgmma.a) : out_.value(wgmma.a_source);
    converge();
    if (has_registers) move_fragment(AccessKind::read, source, wgmma.a, a, Channel::wgmma);
    const Value sums = load_fragment(d, kRowsPerWarp * wgmma.n, wgmma.d, Channel::wgmma);
    emit_boxed(op::MultiplyAsync{wgmma, registers_of(a), *controls[0], *controls[1], registers_of(sums)});
    move_fragment(AccessKind::write, d, wgmma.d, sums, Channel::wgmma);
  }

  Builder& out_;
  const Call& call_;
  Value words_;
  std::vector<Pointer> pointers_;
  Value result_;
};

}  // namespace

Value translate_instruction(Builder& builder, const Call& call) {
  return InstructionTranslator(builder, call).translate();
}

}  // namespace treadle::simulate
