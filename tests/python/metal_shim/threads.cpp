// Runs a grid on one CPU thread, a threadgroup at a time. Threads that may wait for each other are fibers.

#include <setjmp.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace {

constexpr uint32_t kSimdWidth = 32;
constexpr uint32_t kMostThreads = 1024;
constexpr size_t kStackBytes = 1 << 20;

using Entry = void (*)(void* const* buffers, const uint32_t* group, const uint32_t* thread, uint32_t lane);

enum class State { ready, at_shuffle, at_barrier, done };

struct Fiber {
  jmp_buf context;
  bool exists;
  State state;
  uint64_t offered;
  uint64_t received;
  uint32_t source;
};

Fiber fibers[kMostThreads];
alignas(64) char stacks[kMostThreads][kStackBytes];
jmp_buf scheduler;

Entry entry;
void* const* buffers;
const uint32_t* size;
uint32_t group[3];
uint32_t current;
const char* fault;

void run_current() {
  const uint32_t thread[] = {current % size[0], current / size[0] % size[1], current / size[0] / size[1]};
  entry(buffers, group, thread, current % kSimdWidth);
}

void pause(State state) {
  fibers[current].state = state;
  if (_setjmp(fibers[current].context) == 0) _longjmp(scheduler, 1);
}

// A fiber is made once, since each switch of a `ucontext` costs a system call.
void resume_current() {
  if (_setjmp(scheduler) != 0) return;
  if (fibers[current].exists) _longjmp(fibers[current].context, 1);
  fibers[current].exists = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = stacks[current], .ss_size = kStackBytes};
  makecontext(
      &start,
      [] {
        for (;; pause(State::done)) run_current();
      },
      0);
  setcontext(&start);
}

/// Makes ready the threads that are at a shuffle or, if there are none, those at a barrier. False if all have ended.
bool release(uint32_t threads) {
  for (const State waiting : {State::at_shuffle, State::at_barrier}) {
    bool is_released = false;
    for (uint32_t i = 0; i < threads; ++i) {
      if (fibers[i].state != waiting) continue;
      fibers[i].received = fibers[i - i % kSimdWidth + fibers[i].source % kSimdWidth].offered;
      fibers[i].state = State::ready;
      is_released = true;
    }
    if (is_released) return true;
  }
  return false;
}

// The last thread goes first, so that a missing barrier is not hidden by the most natural order.
void run_group(uint32_t threads, bool may_wait) {
  for (uint32_t i = 0; i < threads; ++i) fibers[i].state = State::ready;
  do {
    for (current = threads; current-- > 0;) {
      if (fibers[current].state == State::ready) may_wait ? resume_current() : run_current();
    }
  } while (may_wait && release(threads));
}

}  // namespace

extern "C" {

/// Returns what the kernel did that has no defined result, or null.
const char* shim_launch(Entry kernel, void* const* arguments, const uint32_t* grid, const uint32_t* threads,
                        bool may_wait) {
  entry = kernel, buffers = arguments, size = threads, fault = nullptr;
  for (group[2] = 0; group[2] < grid[2]; ++group[2]) {
    for (group[1] = 0; group[1] < grid[1]; ++group[1]) {
      for (group[0] = 0; group[0] < grid[0]; ++group[0]) run_group(size[0] * size[1] * size[2], may_wait);
    }
  }
  return fault;
}

void shim_barrier() { pause(State::at_barrier); }

uint64_t shim_shuffle(uint64_t bits, uint32_t lane) {
  if (lane >= kSimdWidth) fault = "a shuffle of a lane that does not exist";
  fibers[current].offered = bits;
  fibers[current].source = lane;
  pause(State::at_shuffle);
  return fibers[current].received;
}

bool shim_fails_spuriously() {
  static unsigned count = 0;
  return ++count % 3 == 0;
}

// What clang's checks call.
void __ubsan_handle_add_overflow_minimal() { fault = "a signed overflow"; }
void __ubsan_handle_sub_overflow_minimal() { fault = "a signed overflow"; }
void __ubsan_handle_mul_overflow_minimal() { fault = "a signed overflow"; }
void __ubsan_handle_negate_overflow_minimal() { fault = "a signed overflow"; }
void __ubsan_handle_divrem_overflow_minimal() { fault = "a signed overflow"; }
void __ubsan_handle_shift_out_of_bounds_minimal() { fault = "a shift that is out of range"; }
void __ubsan_handle_out_of_bounds_minimal() { fault = "an index that is outside its array"; }
}
