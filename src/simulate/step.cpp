// Runs a warp's instructions. The threads that are furthest behind go first, so those that a branch has parted come
// together again after it.

#include <algorithm>
#include <cstring>

#include "runtime/print.h"
#include "simulate/faults.h"

namespace treadle::simulate {
namespace {

/// A `while` loop that keeps changing memory may still be waiting, and counting its tries.
constexpr uint64_t kLapsPerTurn = 256;
constexpr uint64_t kCyclesPerReading = 1000;

/// Each call runs one instruction, and leaves in `group` the lanes that go on to the next.
struct Stepper {
  Warp& warp;
  Register* registers;
  Group group;

  Lanes lanes_with(RegisterId condition) const {
    const Values& values = registers[condition].values;
    return condition == 0 ? 0 : lanes_where(group.lanes, [&](int lane) { return values[lane] != 0; });
  }

  void operator()(const op::Compute& step) const {
    const Register& a = registers[step.operands[0]];
    const Register& b = registers[step.operands[1]];
    const Register& c = registers[step.operands[2]];
    Register& result = registers[step.result];
    const Lanes flawed = (a.flawed | b.flawed | c.flawed) & group.lanes;
    if (flawed != 0) [[unlikely]]
      pass_on_flaws(step, flawed);
    result.flawed &= ~group.lanes | flawed;
    step.function(result.values, a.values, b.values, c.values, group.lanes);
  }

  /// A bit that is only moved spoils the bits of the result that differ between its being 0 and its being 1.
  void pass_on_flaws(const op::Compute& step, Lanes lanes) const {
    std::array<Values, 3> low{};
    std::array<Values, 3> high{};
    PerLane<Flaw> flaws;
    for_each_lane(lanes, [&](int lane) {
      for (int i = 2; i >= 0; --i) {
        const Register& operand = registers[step.operands[i]];
        const Flaw flaw = operand.flaw(lane);
        low[i][lane] = operand.values[lane] & ~flaw.bits;
        high[i][lane] = operand.values[lane] | flaw.bits;
        if (flaw.origin) flaws[lane] = {i < step.moved_operands ? flaws[lane].bits : Flaw::kAllBits, flaw.origin};
      }
    });
    for (std::array<Values, 3>* const side : {&low, &high})
      step.function((*side)[0], (*side)[0], (*side)[1], (*side)[2], lanes);
    for_each_lane(lanes, [&](int lane) {
      flaws[lane].bits |= low[0][lane] ^ high[0][lane];
      registers[step.result].set_flaw(lane, flaws[lane]);
    });
  }

  void operator()(const op::Choose& step) const {
    const Register& condition = registers[step.condition];
    Register& result = registers[step.result];
    const auto side = [&](int lane) -> const Register& {
      return registers[condition.values[lane] != 0 ? step.then : step.otherwise];
    };
    for_each_lane(group.lanes, [&](int lane) { result.values[lane] = side(lane).values[lane]; });
    const Lanes flawed =
        condition.flawed | registers[step.then].flawed | registers[step.otherwise].flawed | result.flawed;
    for_each_lane(flawed & group.lanes, [&](int lane) {
      const auto origin = condition.flaw(lane).origin;
      result.set_flaw(lane, origin ? Flaw{Flaw::kAllBits, origin} : side(lane).flaw(lane));
    });
  }

  void operator()(const op::CheckDivisor& step) const {
    Register& result = registers[step.result];
    for_each_lane(group.lanes & ~lanes_with(step.divisor) & ~result.flawed, [&](int lane) {
      result.set_flaw(lane, {Flaw::kAllBits, origin_at({warp, lane, group.position}, Origin::Kind::zero_divisor)});
    });
  }

  void operator()(const op::Transfer& step) const { execute(warp, step, group); }
  void operator()(const op::Atomic& step) const { execute(warp, step, group); }
  void operator()(const op::SharedAddress& step) const { execute(warp, step, group); }

  template <class Op>
    requires std::is_same_v<decltype(execute(warp, std::declval<Op>(), group)), Lanes>
  void operator()(const Op& step) {
    group.lanes = execute(warp, step, group);
  }

  template <class Op>
  void operator()(const Boxed<Op>& step) {
    (*this)(*step);
  }

  void operator()(const op::Forget& step) const {
    const Code& code = warp.grid.code;
    const Storage& storage = code.storages[step.storage];
    for_each_lane(group.lanes, [&](int lane) {
      std::fill_n(warp.local_contents.begin() + (lane * code.local_bytes) + storage.start, storage.bytes,
                  Content::nothing);
    });
    if (code.has_wgmma) std::fill_n(warp.wgmmas.uses.begin() + storage.start, storage.bytes, Wgmmas::Use());
  }

  void operator()(const op::Branch& step) {
    require_defined(warp, step.condition, group);
    if (step.target <= group.position) allow_interrupt(warp.grid);
    const Lanes staying = lanes_with(step.condition);
    warp.resume(step.target, std::exchange(group.lanes, staying) & ~staying);
  }

  void operator()(const op::Repeat& step) {
    allow_interrupt(warp.grid);
    const bool is_waiting = std::exchange(warp.changes_seen, warp.grid.changes) == warp.grid.changes;
    if (is_waiting || ++warp.laps % kLapsPerTurn == 0) {
      warp.paused.push_back(suspend());
    } else {
      warp.resume(step.target, suspend().lanes);
    }
  }

  void operator()(const op::Exit& /*step*/) { leave(warp, suspend().lanes); }
  void operator()(const op::BlockBarrier& /*step*/) { arrive_at_barrier(warp, suspend()); }
  void operator()(const op::Fence& /*step*/) const { fence(warp, group.lanes); }

  void operator()(const op::Meeting& step) {
    const bool only_waits = step.result == 0 && step.intrinsic != Intrinsic::warp_sync;
    if (!only_waits || group.lanes != warp.living) arrive_at_meeting(warp, suspend());
  }

  void operator()(const op::ActiveLanes& step) const { registers[step.result].set(group.lanes, group.lanes); }

  void operator()(const op::ReadClock& step) const {
    ++warp.grid.changes;  // a loop that watches the time is not stuck
    registers[step.result].set(group.lanes, warp.grid.cycles += kCyclesPerReading);
  }

  void operator()(const op::Require& step) const {
    require_defined(warp, step.condition, group);
    if (const Lanes failing = group.lanes & ~lanes_with(step.condition)) {
      throw failed_requirement({warp, first_lane(failing), group.position}, step);
    }
  }

  void operator()(const op::Print& step) const {
    for (const RegisterId value : step.values) require_defined(warp, value, group);
    for_each_lane(group.lanes, [&](int lane) {
      std::vector<uint64_t> bits;
      for (const RegisterId value : step.values) bits.push_back(registers[value].values[lane]);
      runtime::print_text(runtime::format_values(step.format, bits));
    });
  }

  Group suspend() { return {group.position, std::exchange(group.lanes, 0)}; }
};

}  // namespace

void Warp::resume(Position position, Lanes lanes) {
  if (lanes == 0) return;
  const auto place = std::ranges::lower_bound(ready, position, std::greater(), &Group::position);
  if (place != ready.end() && place->position == position) {
    place->lanes |= lanes;
  } else {
    ready.insert(place, {position, lanes});
  }
}

Waiter Warp::suspend(Group group) {
  waiting.push_back(group);
  return {this, group};
}

void Waiter::wake() const {
  std::erase_if(warp->waiting, [&](const Group& each) { return each.lanes == group.lanes; });
  warp->resume(group.position + 1, group.lanes);
}

void run(Warp& warp) {
  const Instruction* const instructions = warp.grid.code.instructions.data();
  while (!warp.ready.empty()) {
    Stepper stepper{warp, warp.registers.data(), warp.ready.back()};
    warp.ready.pop_back();
    Group& group = stepper.group;
    try {
      do {
        std::visit(stepper, instructions[group.position]);
        ++group.position;
      } while (group.lanes != 0 && (warp.ready.empty() || group.position < warp.ready.back().position));
    } catch (const Suspected&) {
      continue;
    }
    warp.resume(group.position, group.lanes);
  }
}

}  // namespace treadle::simulate
