#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/expr.h"

namespace treadle {

// clang-format off
enum class Intrinsic : uint8_t {
  exp, exp2, exp10, expm1, log, log2, log10, log1p, sqrt, rsqrt, erf, sigmoid,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh,
  floor, ceil, trunc, round,
  pow, fmod, atan2, hypot, copysign, nextafter, fma,
  isnan, isinf, isfinite,
  abs, popcount, clz, bitwise_not,
  assume, print, prefetch,
  cta_sync, warp_sync, thread_fence, atomic_add, atomic_cas,
  all_reduce, active_lanes, warp_shuffle, warp_shuffle_up, warp_shuffle_down, warp_shuffle_xor,
  copy_8b, copy_16b, copy_32b, copy_64b, copy_128b,
  system_fence, grid_sync, sync_and, sync_or, ballot, elect, named_sync, named_arrive, cluster_arrive, cluster_wait,
  sleep, clock, shared_address, set_register_limit,
  cp_async, cp_async_commit, cp_async_wait, cp_async_arrive,
  mbarrier_init, mbarrier_arrive, mbarrier_arrive_expecting, mbarrier_expect, mbarrier_wait, mbarrier_test,
  proxy_fence, mbarrier_init_fence,
  tensor_map, tensor_map_parameter, tensor_load, tensor_store, bulk_copy, bulk_commit, bulk_wait,
  ldmatrix, stmatrix, mma, wgmma, wgmma_fence, wgmma_commit, wgmma_wait, pin_registers,
  wmma_fill, wmma_load, wmma_store, wmma_mma, warp_ldmatrix, warp_mma, warp_mma_fill, warp_mma_store,
  tile_region, tile_copy, tile_gemm, tile_gemm_wait,
  call_source, call_extern, call_pure_extern, call_packed, call_function, stack_make_shape, stack_make_array,
};
// clang-format on

/// The operands that an intrinsic takes, and its result. The first four apply to each lane of a vector.
enum class Typing : uint8_t {
  floats,      ///< operands and result of one float type
  integers,    ///< operands and result of one integer type
  numbers,     ///< operands and result of one integer or float type
  float_test,  ///< a float to a bool
  exchange,    ///< the result has the type of the second operand, a scalar
  statement,   ///< no result
  declared,    ///< any operands; the call says what it returns
  listed,      ///< the row has its operands and its result
};

/// What an operand is. The last four are pointers into buffers, with what the call does through them.
enum class Role : uint8_t { any, int32, integer, condition, constant, text, points, reads, writes, updates };

/// Where a pointer must lead. The last two are calls that describe a part of the buffer at their first operand.
enum class Space : uint8_t { any, global, shared, local, tensor_map, region };

struct OperandInfo {
  /// Such a pointer may be the constant 0 instead; there may be any number of such a last operand.
  enum Count : uint8_t { one, optional, repeated };

  std::string_view name;
  Role role = Role::any;
  Space space = Space::any;
  Count count = one;
};

enum class RunsOn : uint8_t { all, cpu, gpu };

/// A row of the one table that the parser, printer, passes and emitters read.
struct IntrinsicInfo {
  static constexpr int kAnyCount = -1;

  Intrinsic id;
  std::string_view name;  ///< as scripts spell it, after `T.`
  Typing typing;
  int operands;
  Effect effect = Effect::none;
  RunsOn runs_on = RunsOn::all;
  int least_capability = 0;  ///< unless 0, only CUDA has it: from sm_80, say
  DataType result;
  std::span<const OperandInfo> signature;

  bool is_lanewise() const { return typing <= Typing::float_test; }
  /// Nothing unless the row lists it.
  const OperandInfo* operand(size_t position) const;
};

std::span<const IntrinsicInfo> all_intrinsics();
const IntrinsicInfo& info(Intrinsic id);
std::optional<Intrinsic> find_intrinsic(std::string_view name);

}  // namespace treadle
