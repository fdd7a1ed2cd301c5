// The intrinsics that only NVIDIA's GPUs have, as inline PTX.

#pragma once

#include "codegen/c/code.h"
#include "codegen/cuda/helpers.h"
#include "codegen/cuda/kernel_ends.h"

namespace treadle::cuda {

struct InstructionContext {
  Helpers& helpers;
  int compute_capability;
  /// Whether mbarriers must order ordinary accesses between the blocks of a cluster, which costs a fence each time.
  bool orders_cluster;
  KernelEnds ends;
  int64_t cluster_arrivals = 0;  ///< up to and with the call that is being written
};

/// For a call whose row lists its operands.
c::Code emit_instruction(const Call& call, const std::vector<c::Code>& operands, const InstructionContext& context);

/// In tensor_cores.cpp: ldmatrix, stmatrix, mma, wgmma and pin_registers.
c::Code emit_tensor_core_instruction(const Call& call, const std::vector<c::Code>& operands, Helpers& helpers);

}  // namespace treadle::cuda
