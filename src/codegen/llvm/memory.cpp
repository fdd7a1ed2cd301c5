// Loads and stores: contiguous, strided, gathered, masked and streaming.

#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <optional>

#include "codegen/llvm/builder.h"

namespace treadle::cpu {
namespace {

/// Up to this stride, loading the elements between the lanes and dropping them beats loading each lane.
constexpr int kMaxDenseStride = 4;
/// The narrowest vector that can be stored past the cache, which must also be its alignment.
constexpr int kStreamingBytes = 16;

llvm::Align element_alignment(const Access& access) { return llvm::Align(access.type.element().bytes()); }

template <class Instruction>
Instruction* with_aliasing(const Access& access, Instruction* instruction) {
  instruction->setAAMetadata(access.aliasing);
  return instruction;
}

Value* advance(Builder& builder, const Access& access, Value* elements) {
  return builder.CreateGEP(builder.memory_type_of(access.type.element()), access.pointer, elements);
}

Value* lane_offset(Builder& builder, const Access& access, int lane) {
  return access.offsets ? builder.lane(access.offsets, lane)
                        : builder.getInt64(static_cast<uint64_t>(access.stride) * lane);
}

Value* lane_pointers(Builder& builder, const Access& access) {
  const auto offset_at = [&](int lane) { return lane_offset(builder, access, lane); };
  return advance(builder, access, access.offsets ? access.offsets : builder.from_lanes(access.type.lanes, offset_at));
}

bool is_contiguous(const Access& access) { return !access.offsets && access.stride == 1; }

/// The unmasked access to `count` consecutive elements, from the place of `lane` on.
Access part(Builder& builder, const Access& access, int lane, int count) {
  return {.type = access.type.with_lanes(count),
          .pointer = advance(builder, access, lane_offset(builder, access, lane)),
          .alignment = access.type.element().bytes(),
          .aliasing = access.aliasing};
}

struct Run {
  int first;
  int count;
};

/// The lanes of a contiguous access, if its mask is constant and they are neighbours. Narrower plain accesses are far
/// quicker than masked ones, which some machines lack for some types.
std::optional<Run> active_run(const Access& access) {
  const auto* mask = llvm::dyn_cast<llvm::Constant>(access.mask);
  if (!mask || !is_contiguous(access) || access.type.is_scalar()) return std::nullopt;
  std::vector<int> active;
  for (int lane = 0; lane < access.type.lanes; ++lane) {
    const auto* bit = llvm::dyn_cast_or_null<llvm::ConstantInt>(mask->getAggregateElement(lane));
    if (!bit) return std::nullopt;
    if (bit->isOne()) active.push_back(lane);
  }
  if (active.empty() || active.back() - active.front() + 1 != std::ssize(active)) return std::nullopt;
  return Run{active.front(), static_cast<int>(active.size())};
}

Value* load_unmasked(Builder& builder, const Access& access) {
  const int lanes = access.type.lanes;
  if (is_contiguous(access)) {
    llvm::Type* const type = builder.memory_type_of(access.type);
    return with_aliasing(access, builder.CreateAlignedLoad(type, access.pointer, llvm::Align(access.alignment)));
  }
  if (!access.offsets && access.stride >= -kMaxDenseStride && access.stride <= kMaxDenseStride) {
    const int stride = static_cast<int>(access.stride);
    const int lowest = stride < 0 ? lanes - 1 : 0;
    if (const int span = std::abs(stride) * (lanes - 1) + 1; span <= kMaxLanes) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) picks[lane] = (lane - lowest) * stride;
      return emit_shuffle(builder, load_unmasked(builder, part(builder, access, lowest, span)), picks);
    }
  }
  // Gather instructions are no quicker than this on AMD's processors, or on Intel's with current microcode.
  return builder.from_lanes(lanes, [&](int lane) { return load_unmasked(builder, part(builder, access, lane, 1)); });
}

Value* load_masked(Builder& builder, const Access& access) {
  llvm::Type* const type = builder.memory_type_of(access.type);
  Value* const zero = llvm::Constant::getNullValue(type);
  if (access.type.is_scalar()) {
    return builder.choose(access.mask, [&] { return load_unmasked(builder, access); }, [&] { return zero; });
  }
  if (const auto run = active_run(access)) {
    Value* const loaded = load_unmasked(builder, part(builder, access, run->first, run->count));
    return builder.CreateSelect(access.mask, builder.slice(loaded, -run->first, access.type.lanes), zero);
  }
  const llvm::Align alignment = element_alignment(access);
  return with_aliasing(
      access, is_contiguous(access)
                  ? builder.CreateMaskedLoad(type, access.pointer, alignment, access.mask, zero)
                  : builder.CreateMaskedGather(type, lane_pointers(builder, access), alignment, access.mask, zero));
}

llvm::StoreInst* store_contiguous(Builder& builder, const Access& access, Value* value) {
  return with_aliasing(access, builder.CreateAlignedStore(value, access.pointer, llvm::Align(access.alignment)));
}

void store_masked(Builder& builder, const Access& access, Value* value) {
  const llvm::Align alignment = element_alignment(access);
  if (access.type.is_scalar()) {
    llvm::BasicBlock* const active = builder.new_block("store");
    llvm::BasicBlock* const done = builder.new_block("stored");
    builder.CreateCondBr(access.mask, active, done);
    builder.SetInsertPoint(active);
    store_contiguous(builder, access, value);
    builder.CreateBr(done);
    builder.SetInsertPoint(done);
  } else if (const auto run = active_run(access)) {
    Value* const active = builder.slice(value, run->first, run->count);
    store_contiguous(builder, part(builder, access, run->first, run->count), active);
  } else if (is_contiguous(access)) {
    with_aliasing(access, builder.CreateMaskedStore(value, access.pointer, alignment, access.mask));
  } else {
    with_aliasing(access, builder.CreateMaskedScatter(value, lane_pointers(builder, access), alignment, access.mask));
  }
}

}  // namespace

Value* emit_load(Builder& builder, const Access& access) {
  return builder.from_memory(access.mask ? load_masked(builder, access) : load_unmasked(builder, access), access.type);
}

bool emit_store(Builder& builder, const Access& access, Value* value, bool is_streaming) {
  value = builder.to_memory(value, access.type);
  if (access.mask) {
    store_masked(builder, access, value);
    return false;
  }
  if (!is_contiguous(access)) {
    for (int lane = 0; lane < access.type.lanes; ++lane) {
      Value* const element = builder.lane(value, lane);
      store_contiguous(builder, part(builder, access, lane, 1), element);
    }
    return false;
  }
  llvm::StoreInst* const store = store_contiguous(builder, access, value);
  if (!is_streaming || access.alignment < kStreamingBytes || access.type.bytes() % kStreamingBytes != 0) return false;
  llvm::Metadata* const yes = llvm::ConstantAsMetadata::get(builder.getInt32(1));
  store->setMetadata(llvm::LLVMContext::MD_nontemporal, llvm::MDNode::get(builder.getContext(), yes));
  return true;
}

void emit_store_fence(Builder& builder) {
  if (builder.processor().is_x86) {
    builder.CreateIntrinsic(builder.getVoidTy(), llvm::Intrinsic::x86_sse_sfence, {});
  } else {
    builder.CreateFence(llvm::AtomicOrdering::Release);
  }
}

}  // namespace treadle::cpu
