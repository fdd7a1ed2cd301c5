#include "ir/intrinsic.h"

#include <algorithm>

namespace treadle {
namespace {

using enum Typing;
constexpr int kAnyCount = IntrinsicInfo::kAnyCount;

using enum Role;
constexpr auto kOptional = OperandInfo::optional;
constexpr auto kRepeated = OperandInfo::repeated;

using Signature = std::span<const OperandInfo>;

/// The row of an instruction that NVIDIA's GPUs have from some compute capability on.
constexpr IntrinsicInfo since(int capability, Intrinsic id, std::string_view name, Signature signature = {},
                              DataType result = kVoid, Effect effect = Effect::writes) {
  return {id, name, listed, kAnyCount, effect, RunsOn::gpu, capability, result, signature};
}

constexpr int kAnyGpu = 0;
constexpr int kAnyCuda = 70;

constexpr OperandInfo kBarrier{"bar", updates, Space::shared};

// A hint that the element will soon be read, which only a CPU takes.
constexpr OperandInfo kPrefetch[] = {{"ptr", points}};
constexpr OperandInfo kVote[] = {{"condition", condition}};
constexpr OperandInfo kBallot[] = {{"mask", integer}, {"condition", condition}};
constexpr OperandInfo kNamedBarrier[] = {{"id", int32}, {"threads", int32}};
constexpr OperandInfo kSleep[] = {{"nanoseconds", integer}};
constexpr OperandInfo kSharedAddress[] = {{"ptr", updates, Space::shared}};
constexpr OperandInfo kRegisterLimit[] = {{"inc", constant}, {"count", constant}};
constexpr OperandInfo kPending[] = {{"pending", constant}};
// Only the first `src_size` bytes are read, and the rest become zero.
constexpr OperandInfo kCopyAsync[] = {
    {"dst", writes, Space::shared}, {"src", reads, Space::global}, {"size", constant}, {"src_size", int32}};
constexpr OperandInfo kOnBarrier[] = {kBarrier};
constexpr OperandInfo kBarrierCount[] = {kBarrier, {"count", int32}};
constexpr OperandInfo kBarrierBytes[] = {kBarrier, {"bytes", int32}};
constexpr OperandInfo kBarrierPhase[] = {kBarrier, {"phase", int32}};
constexpr OperandInfo kProxyFence[] = {{"space", text}};  // "shared", "global", or "" for both

// See ir/instructions.h.
constexpr OperandInfo kTensorMap[] = {{"data", points, Space::global},
                                      {"swizzle_bytes", constant},
                                      {"l2_promotion", constant},
                                      {"fills_nan", constant},
                                      {"sizes", integer, Space::any, kRepeated}};
constexpr OperandInfo kTensorMapParameter[] = {{"data", points, Space::global}, {"number", constant}};
constexpr OperandInfo kCoordinates{"coords", int32, Space::any, kRepeated};
constexpr OperandInfo kTensorLoad[] = {{"dim", constant},
                                       {"dst", writes, Space::shared},
                                       kBarrier,
                                       {"map", reads, Space::tensor_map},
                                       {"cta_mask", int32},
                                       {"cta_group", constant},
                                       {"cache_hint", text},
                                       kCoordinates};
constexpr OperandInfo kTensorStore[] = {{"dim", constant},
                                        {"src", reads, Space::shared},
                                        {"map", writes, Space::tensor_map},
                                        {"cache_hint", text},
                                        kCoordinates};
// A copy to global memory has no barrier, and joins the bulk group instead.
constexpr OperandInfo kBulkCopy[] = {
    {"dst", writes}, {"src", reads}, {"bytes", int32}, {"bar", updates, Space::shared, kOptional}};
constexpr OperandInfo kBulkWait[] = {{"pending", constant}, {"read", constant}};

constexpr OperandInfo kLoadMatrices[] = {{"trans", constant},
                                         {"num", constant},
                                         {"dtype", text},
                                         {"smem_ptr", reads, Space::shared},
                                         {"dst_ptrs", writes, Space::local, kRepeated}};
constexpr OperandInfo kStoreMatrices[] = {
    {"smem_ptr", writes, Space::shared}, {"local_ptr", reads, Space::local}, {"num", constant}, {"trans", constant}};
constexpr OperandInfo kMma[] = {{"shape", text},
                                {"a_layout", text},
                                {"b_layout", text},
                                {"d_type", text},
                                {"a_type", text},
                                {"b_type", text},
                                {"c_type", text},
                                {"d_ptr", writes, Space::local},
                                {"a_ptr", reads, Space::local},
                                {"b_ptr", reads, Space::local},
                                {"c_ptr", reads, Space::local, kOptional},
                                {"saturate", constant}};
constexpr OperandInfo kWgmma[] = {{"N", constant},
                                  {"d_type", text},
                                  {"a_type", text},
                                  {"b_type", text},
                                  {"transA", constant},
                                  {"transB", constant},
                                  {"scaleA", constant},
                                  {"scaleB", constant},
                                  {"d_ptr", updates, Space::local},
                                  {"a"},
                                  {"descB", integer},
                                  {"scaleD", condition}};
// Keeps the back end from moving a use of these registers across it.
constexpr OperandInfo kPin[] = {{"ptr", updates, Space::local}, {"count", constant}};

// The older calls, on buffers that belong to a warp. See lower/lower_fragments.cpp.
// clang-format off
constexpr OperandInfo kWmmaFill[] = {
    {"fragment", writes}, {"m", constant}, {"n", constant}, {"k", constant}, {"index", integer}, {"value"}};
constexpr OperandInfo kWmmaLoad[] = {
    {"fragment", writes}, {"m", constant}, {"n", constant}, {"k", constant}, {"index", integer},
    {"buffer_ptr", reads}, {"stride", integer}, {"layout", text}};
constexpr OperandInfo kWmmaStore[] = {
    {"fragment", reads}, {"m", constant}, {"n", constant}, {"k", constant}, {"index", integer},
    {"buffer_ptr", writes}, {"stride", integer}, {"layout", text}};
constexpr OperandInfo kWmmaProduct[] = {
    {"fragment_d", writes}, {"index_d", integer}, {"fragment_a", reads}, {"index_a", integer},
    {"fragment_b", reads}, {"index_b", integer}, {"fragment_c", reads}, {"index_c", integer}};
constexpr OperandInfo kWarpLoad[] = {
    {"trans", constant}, {"num", constant}, {"type", text},
    {"local_ptr", writes, Space::local}, {"local_offset", integer},
    {"smem_ptr", reads, Space::shared}, {"smem_offset", integer}};
constexpr OperandInfo kWarpProduct[] = {
    {"shape", text}, {"A_layout", text}, {"B_layout", text}, {"A_dtype", text}, {"B_dtype", text}, {"C_dtype", text},
    {"multiplicand_a", reads, Space::local}, {"a_index", integer},
    {"multiplicand_b", reads, Space::local}, {"b_index", integer},
    {"accumulator", updates, Space::local}, {"c_index", integer}, {"saturate", constant}};
constexpr OperandInfo kWarpFill[] = {
    {"local_size", constant}, {"local_ptr", writes, Space::local}, {"offset", integer}};
constexpr OperandInfo kWarpStore[] = {
    {"m", constant}, {"n", constant}, {"dst_ptr", writes},
    {"src_ptr", reads, Space::local}, {"src_offset", integer}, {"dst_stride", integer}};
// clang-format on

// See lower/lower_tiles.cpp.
constexpr OperandInfo kRegion[] = {{"first", points}, {"extents", integer, Space::any, kRepeated}};
constexpr OperandInfo kTileCopy[] = {{"group", text},
                                     {"dst", writes, Space::region},
                                     {"src", reads, Space::region},
                                     {"mbar", updates, Space::shared, kOptional},
                                     {"cta_mask", int32}};
constexpr OperandInfo kTileGemm[] = {
    {"group", text},           {"D", updates, Space::region}, {"A", reads, Space::region}, {"B", reads, Space::region},
    {"transpose_A", constant}, {"transpose_B", constant},     {"accumulate", condition},   {"is_async", constant}};

constexpr IntrinsicInfo kTable[] = {
    {Intrinsic::exp, "exp", floats, 1},
    {Intrinsic::exp2, "exp2", floats, 1},
    {Intrinsic::exp10, "exp10", floats, 1},
    {Intrinsic::expm1, "expm1", floats, 1},
    {Intrinsic::log, "log", floats, 1},
    {Intrinsic::log2, "log2", floats, 1},
    {Intrinsic::log10, "log10", floats, 1},
    {Intrinsic::log1p, "log1p", floats, 1},
    {Intrinsic::sqrt, "sqrt", floats, 1},
    {Intrinsic::rsqrt, "rsqrt", floats, 1},
    {Intrinsic::erf, "erf", floats, 1},
    {Intrinsic::sigmoid, "sigmoid", floats, 1},
    {Intrinsic::sin, "sin", floats, 1},
    {Intrinsic::cos, "cos", floats, 1},
    {Intrinsic::tan, "tan", floats, 1},
    {Intrinsic::asin, "asin", floats, 1},
    {Intrinsic::acos, "acos", floats, 1},
    {Intrinsic::atan, "atan", floats, 1},
    {Intrinsic::sinh, "sinh", floats, 1},
    {Intrinsic::cosh, "cosh", floats, 1},
    {Intrinsic::tanh, "tanh", floats, 1},
    {Intrinsic::asinh, "asinh", floats, 1},
    {Intrinsic::acosh, "acosh", floats, 1},
    {Intrinsic::atanh, "atanh", floats, 1},
    {Intrinsic::floor, "floor", floats, 1},
    {Intrinsic::ceil, "ceil", floats, 1},
    {Intrinsic::trunc, "trunc", floats, 1},
    {Intrinsic::round, "round", floats, 1},  // ties go to even
    {Intrinsic::pow, "pow", floats, 2},
    {Intrinsic::fmod, "fmod", floats, 2},
    {Intrinsic::atan2, "atan2", floats, 2},
    {Intrinsic::hypot, "hypot", floats, 2},
    {Intrinsic::copysign, "copysign", floats, 2},
    {Intrinsic::nextafter, "nextafter", floats, 2},
    {Intrinsic::fma, "fma", floats, 3},
    {Intrinsic::isnan, "isnan", float_test, 1},
    {Intrinsic::isinf, "isinf", float_test, 1},
    {Intrinsic::isfinite, "isfinite", float_test, 1},
    {Intrinsic::abs, "abs", numbers, 1},  // the smallest integer stays as it is
    {Intrinsic::popcount, "popcount", integers, 1},
    {Intrinsic::clz, "clz", integers, 1},  // of zero: the width
    {Intrinsic::bitwise_not, "bitwise_not", integers, 1},
    {Intrinsic::assume, "assume", statement, 1, Effect::writes},
    {Intrinsic::print, "printf", statement, kAnyCount, Effect::writes},  // a format, and its values
    {Intrinsic::prefetch, "prefetch", listed, kAnyCount, Effect::writes, RunsOn::all, 0, kVoid, kPrefetch},
    {Intrinsic::cta_sync, "cuda.cta_sync", statement, 0, Effect::writes, RunsOn::gpu},
    {Intrinsic::warp_sync, "cuda.warp_sync", statement, 0, Effect::writes, RunsOn::gpu},
    // Atomics order nothing by themselves. A fence before one and a fence after a later one, at one address, do.
    {Intrinsic::thread_fence, "cuda.thread_fence", statement, 0, Effect::writes, RunsOn::gpu},
    // (address, value) and (address, expected, value). Each gives what was there before.
    {Intrinsic::atomic_add, "cuda.atomic_add", exchange, 2, Effect::writes, RunsOn::gpu},
    {Intrinsic::atomic_cas, "cuda.atomic_cas", exchange, 3, Effect::writes, RunsOn::gpu},
    {Intrinsic::all_reduce, "thread_all_reduce", statement, kAnyCount, Effect::writes, RunsOn::gpu},  // ir/all_reduce.h
    {Intrinsic::active_lanes, "tvm_warp_activemask", declared, 0, Effect::writes, RunsOn::gpu},
    // (uint32 mask of the lanes that take part, value, int32 lane or distance, int32 width of a group of lanes)
    {Intrinsic::warp_shuffle, "tvm_warp_shuffle", exchange, 4, Effect::writes, RunsOn::gpu},
    {Intrinsic::warp_shuffle_up, "tvm_warp_shuffle_up", exchange, 4, Effect::writes, RunsOn::gpu},
    {Intrinsic::warp_shuffle_down, "tvm_warp_shuffle_down", exchange, 4, Effect::writes, RunsOn::gpu},
    {Intrinsic::warp_shuffle_xor, "tvm_warp_shuffle_xor", exchange, 4, Effect::writes, RunsOn::gpu},
    // (to, from): one load and one store of so many bits, at addresses that are aligned for them
    {Intrinsic::copy_8b, "cuda.copy_8b", statement, 2, Effect::writes, RunsOn::gpu},
    {Intrinsic::copy_16b, "cuda.copy_16b", statement, 2, Effect::writes, RunsOn::gpu},
    {Intrinsic::copy_32b, "cuda.copy_32b", statement, 2, Effect::writes, RunsOn::gpu},
    {Intrinsic::copy_64b, "cuda.copy_64b", statement, 2, Effect::writes, RunsOn::gpu},
    {Intrinsic::copy_128b, "cuda.copy_128b", statement, 2, Effect::writes, RunsOn::gpu},
    since(kAnyCuda, Intrinsic::system_fence, "cuda.thread_fence_system"),
    since(kAnyCuda, Intrinsic::grid_sync, "cuda.grid_sync"),
    since(kAnyCuda, Intrinsic::sync_and, "cuda.syncthreads_and", kVote, kInt32),
    since(kAnyCuda, Intrinsic::sync_or, "cuda.syncthreads_or", kVote, kInt32),
    since(kAnyCuda, Intrinsic::ballot, "cuda.ballot_sync", kBallot, kUInt32),
    since(kAnyCuda, Intrinsic::elect, "cuda.elect_sync", {}, kBool),  // true in the first lane of a whole warp
    since(kAnyCuda, Intrinsic::named_sync, "ptx.bar.sync", kNamedBarrier),
    since(kAnyCuda, Intrinsic::named_arrive, "ptx.bar.arrive", kNamedBarrier),
    since(90, Intrinsic::cluster_arrive, "ptx.barrier.cluster.arrive"),
    since(90, Intrinsic::cluster_wait, "ptx.barrier.cluster.wait"),
    since(kAnyCuda, Intrinsic::sleep, "cuda.nano_sleep", kSleep),
    since(kAnyCuda, Intrinsic::clock, "cuda.clock64", {}, kInt64),
    since(kAnyCuda, Intrinsic::shared_address, "cuda.cvta_generic_to_shared", kSharedAddress, kUInt32, Effect::none),
    since(90, Intrinsic::set_register_limit, "ptx.setmaxnreg", kRegisterLimit),
    since(80, Intrinsic::cp_async, "ptx.cp_async", kCopyAsync),
    // Where there is no `cp.async`, there is nothing to wait for.
    since(kAnyGpu, Intrinsic::cp_async_commit, "ptx.cp_async.commit_group"),
    since(kAnyGpu, Intrinsic::cp_async_wait, "ptx.cp_async.wait_group", kPending),
    // Arrives once this thread's copies so far are done. That is one of the arrivals that the barrier counts.
    since(80, Intrinsic::cp_async_arrive, "ptx.cp_async.mbarrier_arrive", kOnBarrier),
    since(80, Intrinsic::mbarrier_init, "ptx.mbarrier.init", kBarrierCount),
    since(80, Intrinsic::mbarrier_arrive, "ptx.mbarrier.arrive", kOnBarrier),
    since(90, Intrinsic::mbarrier_arrive_expecting, "ptx.mbarrier.arrive.expect_tx", kBarrierBytes),
    since(90, Intrinsic::mbarrier_expect, "ptx.mbarrier.expect_tx", kBarrierBytes),
    since(80, Intrinsic::mbarrier_wait, "ptx.mbarrier.try_wait", kBarrierPhase),  // until that phase has ended
    since(80, Intrinsic::mbarrier_test, "ptx.mbarrier.test_wait", kBarrierPhase, kBool),
    // Where there is one proxy, these two have nothing to order.
    since(kAnyGpu, Intrinsic::proxy_fence, "ptx.fence.proxy_async", kProxyFence),
    since(kAnyGpu, Intrinsic::mbarrier_init_fence, "ptx.fence.mbarrier_init"),
    since(90, Intrinsic::tensor_map, "ptx.tensor_map", kTensorMap, kHandle, Effect::none),
    since(90, Intrinsic::tensor_map_parameter, "ptx.tensor_map_parameter", kTensorMapParameter, kHandle, Effect::none),
    since(90, Intrinsic::tensor_load, "ptx.cp_async.bulk.tensor.g2c", kTensorLoad),
    since(90, Intrinsic::tensor_store, "ptx.cp_async.bulk.tensor.s2g", kTensorStore),
    since(90, Intrinsic::bulk_copy, "ptx.cp_async.bulk", kBulkCopy),
    since(90, Intrinsic::bulk_commit, "ptx.cp_async.bulk.commit_group"),
    since(90, Intrinsic::bulk_wait, "ptx.cp_async.bulk.wait_group", kBulkWait),
    since(75, Intrinsic::ldmatrix, "ptx.ldmatrix", kLoadMatrices),
    since(90, Intrinsic::stmatrix, "ptx.stmatrix", kStoreMatrices),
    since(75, Intrinsic::mma, "ptx.mma", kMma),
    since(90, Intrinsic::wgmma, "ptx.wgmma.mma_async", kWgmma),
    since(90, Intrinsic::wgmma_fence, "ptx.wgmma.fence"),
    since(90, Intrinsic::wgmma_commit, "ptx.wgmma.commit_group"),
    since(90, Intrinsic::wgmma_wait, "ptx.wgmma.wait_group", kPending),
    since(90, Intrinsic::pin_registers, "ptx.wgmma.pin_registers", kPin),
    since(75, Intrinsic::wmma_fill, "tvm_fill_fragment", kWmmaFill),
    since(75, Intrinsic::wmma_load, "tvm_load_matrix_sync", kWmmaLoad),
    since(75, Intrinsic::wmma_store, "tvm_store_matrix_sync", kWmmaStore),
    since(75, Intrinsic::wmma_mma, "tvm_mma_sync", kWmmaProduct),
    since(75, Intrinsic::warp_ldmatrix, "ptx_ldmatrix", kWarpLoad),
    since(75, Intrinsic::warp_mma, "ptx_mma", kWarpProduct),
    since(75, Intrinsic::warp_mma_fill, "mma_fill", kWarpFill),
    since(75, Intrinsic::warp_mma_store, "mma_store", kWarpStore),
    since(kAnyGpu, Intrinsic::tile_region, "tile.region", kRegion, kHandle, Effect::none),
    since(90, Intrinsic::tile_copy, "tile.copy_bulk", kTileCopy),
    since(kAnyGpu, Intrinsic::tile_gemm, "tile.product", kTileGemm),
    since(kAnyGpu, Intrinsic::tile_gemm_wait, "gemm_wait", kPending),
    // The first operand of the next five is the name of the function. The second of this one is its CUDA C.
    {Intrinsic::call_source, "cuda.func_call", declared, kAnyCount, Effect::writes, RunsOn::gpu, kAnyCuda},
    {Intrinsic::call_extern, "call_extern", declared, kAnyCount, Effect::writes},
    {Intrinsic::call_pure_extern, "call_pure_extern", declared, kAnyCount},
    {Intrinsic::call_packed, "call_packed", declared, kAnyCount, Effect::writes, RunsOn::cpu},
    {Intrinsic::call_function, "call_function", declared, kAnyCount, Effect::writes},  // of the same module
    {Intrinsic::stack_make_shape, "tvm_stack_make_shape", declared, kAnyCount, Effect::none, RunsOn::cpu},
    {Intrinsic::stack_make_array, "tvm_stack_make_array", declared, 6, Effect::none, RunsOn::cpu},
};

constexpr bool rows_follow_the_enum() {
  int position = 0;
  return std::ranges::all_of(kTable, [&](const IntrinsicInfo& row) { return static_cast<int>(row.id) == position++; });
}
static_assert(rows_follow_the_enum());

}  // namespace

const OperandInfo* IntrinsicInfo::operand(size_t position) const {
  if (position < signature.size()) return &signature[position];
  const OperandInfo* const last = signature.empty() ? nullptr : &signature.back();
  return last && last->count == OperandInfo::repeated ? last : nullptr;
}

std::span<const IntrinsicInfo> all_intrinsics() { return kTable; }

const IntrinsicInfo& info(Intrinsic id) { return kTable[static_cast<int>(id)]; }

std::optional<Intrinsic> find_intrinsic(std::string_view name) {
  const auto* const row = std::ranges::find(kTable, name, &IntrinsicInfo::name);
  return row == std::end(kTable) ? std::nullopt : std::optional(row->id);
}

std::string to_string(Intrinsic id) { return std::string(info(id).name); }

}  // namespace treadle
