#include "codegen/cuda/instructions.h"

#include <algorithm>

#include "codegen/cuda/assembly.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle::cuda {
namespace {

using c::call_to;
using c::Code;

constexpr int kHopper = 90;

/// Writes one call. Operands are gathered in braces, which evaluate in order.
class InstructionWriter {
 public:
  InstructionWriter(const Call& call, const std::vector<Code>& operands, const InstructionContext& context)
      : call_(call), operands_(operands), context_(context), ptx_(context.helpers) {}

  Code write() && {
    using enum Intrinsic;
    switch (call_.intrinsic) {
      case system_fence: return call_to("__threadfence_system", {});
      case grid_sync: return call_to(context_.helpers.grid_sync(), {});
      case sync_and: return call_to("__syncthreads_and", operands_);
      case sync_or: return call_to("__syncthreads_or", operands_);
      case ballot: return call_to("__ballot_sync", operands_);
      case elect: return elect_lane();
      case named_sync: return named_barrier("bar.sync");
      case named_arrive: return named_barrier("bar.arrive");
      case cluster_arrive: return arrive_in_cluster();
      case cluster_wait: return ptx_.instruction("barrier.cluster.wait");
      case sleep: return call_to("__nanosleep", operands_);
      case clock: return call_to("clock64", {});
      case shared_address: return call_to(context_.helpers.shared_address(), operands_);
      case set_register_limit:
        if (context_.ends.register_limit) return {"/* The launch bounds limit the registers. */"};
        return ptx_.instruction(
            fmt::format("setmaxnreg.{}.sync.aligned.u32 {}", number(0) != 0 ? "inc" : "dec", number(1)));
      case cp_async: return copy_async();
      case cp_async_commit: return ptx_.instruction("cp.async.commit_group");
      case cp_async_wait: return ptx_.instruction(fmt::format("cp.async.wait_group {}", number(0)));
      case cp_async_arrive: return ptx_.instruction("cp.async.mbarrier.arrive.noinc.shared.b64", shared_at("bar", 0));
      case mbarrier_init: return ptx_.instruction("mbarrier.init.shared.b64", barrier_and("count"));
      case mbarrier_arrive: return arrive();
      case mbarrier_arrive_expecting:
        return ptx_.instruction("mbarrier.arrive.expect_tx" + ordering("release") + barrier_space(),
                                "_, " + barrier_and("bytes"));
      case mbarrier_expect:
        return ptx_.instruction("mbarrier.expect_tx" + ordering("relaxed") + barrier_space(), barrier_and("bytes"));
      case mbarrier_wait: return wait_for_phase();
      case mbarrier_test: return test_phase();
      case proxy_fence: return fence_proxy(text_operand(call_, 0));
      case mbarrier_init_fence: return ptx_.instruction("fence.mbarrier_init.release.cluster");
      case tensor_map_parameter: return c::prefix("&", {fmt::format("{}{}", kTensorMapPrefix, number(1))});
      case tensor_load: return load_box();
      case tensor_store: return store_box();
      case bulk_copy: return copy_bytes();
      case bulk_commit: return ptx_.instruction("cp.async.bulk.commit_group");
      case bulk_wait:
        return ptx_.instruction(fmt::format("cp.async.bulk.wait_group{} {}", number(1) != 0 ? ".read" : "", number(0)));
      case wgmma_fence: return ptx_.instruction("wgmma.fence.sync.aligned");
      case wgmma_commit: return ptx_.instruction("wgmma.commit_group.sync.aligned");
      case wgmma_wait: return ptx_.instruction(fmt::format("wgmma.wait_group.sync.aligned {}", number(0)));
      default: return emit_tensor_core_instruction(call_, operands_, context_.helpers);
    }
  }

 private:
  int64_t number(size_t position) const { return constant_operand(call_, position); }
  const Buffer& buffer_at(size_t position) const { return pointed_at(call_.operands[position])->buffer; }

  std::string integer(std::string_view name, size_t position) { return ptx_.value(name, operands_[position], kInt32); }

  std::string shared_at(std::string_view name, size_t position) {
    return fmt::format("[{}]", ptx_.shared(name, operands_[position]));
  }

  std::string global_at(std::string_view name, size_t position) {
    return fmt::format("[{}]", ptx_.global(name, operands_[position]));
  }

  /// An instruction that sets a predicate, as a bool.
  Code predicate(std::string_view label, const std::string& result, const std::string& instruction) {
    const std::string keep = fmt::format("selp.u32 {}, 1, 0, p; }}", result);
    return c::infix(ptx_.call(label, {"{ .reg .pred p;", instruction, keep}), "!=", c::number("0"));
  }

  Code elect_lane() {
    const std::string result = ptx_.result(kUInt32);
    return predicate(
        "elect", result,
        context_.compute_capability >= kHopper
            ? "elect.sync _|p, 0xffffffff;"
            : fmt::format("bar.warp.sync 0xffffffff; mov.u32 {0}, %%laneid; setp.eq.u32 p, {0}, 0;", result));
  }

  Code arrive_in_cluster() {
    const bool is_relaxed = std::ranges::count(context_.ends.relaxed_arrivals, context_.cluster_arrivals - 1) > 0;
    return ptx_.instruction(is_relaxed ? "barrier.cluster.arrive.relaxed" : "barrier.cluster.arrive");
  }

  Code named_barrier(const std::string& opcode) {
    return ptx_.instruction(opcode, join(std::array{integer("id", 0), integer("threads", 1)}));
  }

  Code copy_async() {
    const int64_t bytes = number(2);
    const bool fills = !is_constant(call_.operands[3], bytes);
    std::vector parts{shared_at("to", 0), global_at("from", 1), std::to_string(bytes)};
    if (fills) parts.push_back(integer("bytes_read", 3));
    // Only whole 16 bytes may bypass L1, where nothing would read them again.
    const std::string_view opcode = bytes == 16 ? "cp.async.cg.shared.global.L2::128B" : "cp.async.ca.shared.global";
    return ptx_.call(fmt::format("cp_async_{}{}", bytes, fills ? "_zero_filled" : ""),
                     {fmt::format("{} {};", opcode, join(parts))});
  }

  // mbarriers

  std::string ordering(std::string_view kind) const {
    return context_.orders_cluster ? fmt::format(".{}.cluster", kind) : "";
  }

  std::string barrier_space() const { return buffer_at(0)->peer ? ".shared::cluster.b64" : ".shared.b64"; }
  std::string barrier_and(std::string_view name) { return join(std::array{shared_at("bar", 0), integer(name, 1)}); }

  Code arrive() {
    const std::string opcode = "mbarrier.arrive" + ordering("release") + barrier_space();
    if (context_.compute_capability >= kHopper) return ptx_.instruction(opcode, "_, " + shared_at("bar", 0));
    return ptx_.call(opcode, {fmt::format("{{ .reg .b64 state; {} state, {}; }}", opcode, shared_at("bar", 0))});
  }

  std::string phase_test(bool may_suspend) {
    return fmt::format("mbarrier.{}_wait.parity{}.shared.b64 p, {};", may_suspend ? "try" : "test", ordering("acquire"),
                       barrier_and("phase"));
  }

  Code wait_for_phase() {
    return ptx_.call(
        "mbarrier_wait" + ordering("acquire"),
        {"{ .reg .pred p;", "again: " + phase_test(context_.compute_capability >= kHopper), "@!p bra again; }"});
  }

  Code test_phase() {
    const std::string result = ptx_.result(kUInt32);
    return predicate("mbarrier_test" + ordering("acquire"), result, phase_test(false));
  }

  Code fence_proxy(std::string_view space) {
    return ptx_.instruction(space.empty()       ? "fence.proxy.async"
                            : space == "shared" ? "fence.proxy.async.shared::cta"
                                                : "fence.proxy.async.global");
  }

  // TMA

  /// The map and the coordinates, which start at operand `first`.
  std::string box_at(size_t map, size_t first) {
    const std::string pointer = ptx_.global("map", operands_[map]);
    std::vector<std::string> coordinates;
    for (size_t i = first; i < operands_.size(); ++i) coordinates.push_back(integer(fmt::format("c{}", i - first), i));
    return fmt::format("[{}, {{{}}}]", pointer, join(coordinates));
  }

  Code copy_box(const std::string& label, const std::string& opcode, const std::vector<std::string>& parts,
                const std::string& hint) {
    if (hint.empty() || hint == "evict_normal") return ptx_.call(label, {fmt::format("{} {};", opcode, join(parts))});
    return ptx_.call(label + "_" + hint,
                     {"{ .reg .b64 policy;", fmt::format("createpolicy.fractional.L2::{}.b64 policy;", hint),
                      fmt::format("{}.L2::cache_hint {}, policy; }}", opcode, join(parts))});
  }

  Code load_box() {
    std::string label = fmt::format("tma_load_{}d", number(0));
    std::string opcode =
        fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes", number(0));
    std::vector parts{shared_at("to", 1), box_at(3, 7), shared_at("bar", 2)};
    if (!is_constant(call_.operands[4], 0)) {
      label += "_multicast";
      opcode += ".multicast::cluster";
      parts.push_back(ptx_.value("blocks", operands_[4], uint_type(16)));
    }
    return copy_box(label, opcode, parts, text_operand(call_, 6));
  }

  Code store_box() {
    return copy_box(fmt::format("tma_store_{}d", number(0)),
                    fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group", number(0)),
                    {box_at(2, 4), shared_at("from", 1)}, text_operand(call_, 3));
  }

  Code copy_bytes() {
    if (buffer_at(0)->scope == Scope::global) {
      return ptx_.instruction("cp.async.bulk.global.shared::cta.bulk_group",
                              join(std::array{global_at("to", 0), shared_at("from", 1), integer("bytes", 2)}));
    }
    const bool loads = buffer_at(1)->scope == Scope::global;
    return ptx_.instruction(
        fmt::format("cp.async.bulk.shared::cluster.{}.mbarrier::complete_tx::bytes", loads ? "global" : "shared::cta"),
        join(std::array{shared_at("to", 0), loads ? global_at("from", 1) : shared_at("from", 1), integer("bytes", 2),
                        shared_at("bar", 3)}));
  }

  const Call& call_;
  const std::vector<Code>& operands_;
  const InstructionContext& context_;
  Assembly ptx_;
};

}  // namespace

Code emit_instruction(const Call& call, const std::vector<Code>& operands, const InstructionContext& context) {
  return InstructionWriter(call, operands, context).write();
}

}  // namespace treadle::cuda
