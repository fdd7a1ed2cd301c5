// Plans and the thread pool, driven by kernels written here. Calls from Python are tested in test_calls.py.

#include <gtest/gtest.h>

#include <thread>

#include "runtime/formula.h"
#include "runtime/function.h"
#include "runtime/overlap.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

using Op = Formula::Op;

Formula number(int64_t value) { return {{{Op::constant, value}}}; }
Formula slot(Slot index) { return {{{Op::slot, index}}}; }

Formula combine(Formula a, Op op, const Formula& b) {
  a.tokens.insert(a.tokens.end(), b.tokens.begin(), b.tokens.end());
  a.tokens.push_back({op});
  return a;
}

int64_t apply(int64_t a, Op op, int64_t b) { return evaluate(combine(number(a), op, number(b)), {}); }

TEST(Formula, RoundsDivisionsAsNamed) {
  EXPECT_EQ(apply(-7, Op::div, 3), -2);
  EXPECT_EQ(apply(-7, Op::mod, 3), -1);
  EXPECT_EQ(apply(-7, Op::floor_div, 3), -3);
  EXPECT_EQ(apply(-7, Op::floor_mod, 3), 2);
  EXPECT_EQ(apply(7, Op::floor_mod, -3), -2);
  EXPECT_EQ(apply(-6, Op::floor_div, 3), -2);
}

TEST(Formula, SaturatesAndNeverTraps) {
  EXPECT_EQ(apply(INT64_MAX, Op::add, 1), INT64_MAX);
  EXPECT_EQ(apply(0, Op::sub, INT64_MIN), INT64_MAX);
  EXPECT_EQ(apply(int64_t{1} << 40, Op::mul, -(int64_t{1} << 40)), INT64_MIN);
  EXPECT_EQ(apply(INT64_MIN, Op::floor_div, -1), INT64_MAX);
  EXPECT_EQ(apply(INT64_MIN, Op::mod, -1), 0);
  EXPECT_EQ(apply(-5, Op::floor_div, 0), 0);
  EXPECT_EQ(apply(3, Op::shift_left, 64), INT64_MAX);
  EXPECT_EQ(apply(-3, Op::shift_right, 64), -1);
}

TEST(Formula, SelectsWrapsAndNestsDeeply) {
  EXPECT_EQ(evaluate({{{Op::constant, 0}, {Op::constant, 1}, {Op::constant, 200}, {Op::select}, {Op::wrap, -8}}}, {}),
            -56);
  Formula sum = number(0);
  for (int i = 1; i <= 300; ++i) sum = combine(number(i), Op::add, sum);
  EXPECT_EQ(evaluate(sum, {}), 300 * 301 / 2);
}

TEST(Overlap, NeverMissesASharedByte) {
  int16_t memory[64];
  const int64_t shape[] = {3, 2};
  const auto view = [&](int start, const int64_t* strides) {
    return TensorView{.data = memory + start, .type = int_type(16), .shape = shape, .strides = strides};
  };
  const auto elements = [](int start, const int64_t* strides) {
    uint64_t set = 0;
    for (int i = 0; i < 6; ++i) set |= uint64_t{1} << (start + i / 2 * strides[0] + i % 2 * strides[1]);
    return set;
  };
  for (int choice = 0; choice < 9 * 9 * 9 * 9 * 12; ++choice) {
    const int64_t a[] = {choice % 9 - 4, choice / 9 % 9 - 4};
    const int64_t b[] = {choice / 81 % 9 - 4, choice / 729 % 9 - 4};
    const int start = 24 + choice / 6561;
    if ((elements(28, a) & elements(start, b)) != 0) {
      ASSERT_TRUE(may_overlap(view(28, a), view(start, b))) << choice;
    }
  }
}

/// Writes down the arguments of each launch.
struct Recorder : Kernel {
  void launch(const LaunchConfig&, std::span<const uint64_t> arguments) const override {
    seen.insert(seen.end(), arguments.begin(), arguments.end());
  }
  mutable std::vector<uint64_t> seen;
};

struct Plans : testing::Test {
  Variant variant(const Plan& plan, std::optional<Formula> guard = {}) {
    return {std::move(guard), [this, plan] {
              ++builds;
              return Program{plan, {recorder}};
            }};
  }

  /// Its only parameter is an integer.
  static Function function(std::vector<Variant> variants) {
    return {{.name = "f", .parameters = {{.name = "n", .type = kInt64}}}, Device::Kind::cpu, std::move(variants)};
  }

  static void call(const Function& function, int64_t n) { function(std::vector<Argument>{n}); }
  static Steps record(int64_t value) { return {AssignStep{1, number(value)}, LaunchStep{0, {1}}}; }

  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::atomic<int> builds = 0;
};

TEST_F(Plans, RunLoopsAndBranchesAndSkipEmptyGrids) {
  const Steps body = {BranchStep{combine(slot(90), Op::lt, number(3)), {LaunchStep{0, {90}, {slot(90)}}}, record(-1)}};
  call(function({variant({.slots = 91, .steps = {LoopStep{90, slot(0), body}}})}), 4);
  EXPECT_EQ(recorder->seen, (std::vector<uint64_t>{1, 2, UINT64_MAX}));
}

TEST_F(Plans, TakeTheFirstVariantThatFitsAndBuildItOnce) {
  const Function f = function({
      variant({2, combine(slot(0), Op::lt, number(100)), record(10)}, combine(slot(0), Op::mod, number(2))),
      variant({2, {}, record(20)}),
  });
  call(f, 3);
  EXPECT_EQ(builds, 1);
  for (const int n : {4, 101, 5}) call(f, n);
  EXPECT_EQ(builds, 2);
  EXPECT_EQ(recorder->seen, (std::vector<uint64_t>{10, 20, 20, 10}));
}

TEST_F(Plans, AreBuiltOnceForManyThreads) {
  const Function f = function({variant({.slots = 1})});
  std::vector<std::jthread> callers;
  for (int i = 0; i < 8; ++i) callers.emplace_back([&] { call(f, 0); });
  callers.clear();
  EXPECT_EQ(builds, 1);
}

TEST_F(Plans, ReuseWorkspaceEvenAfterAFailure) {
  const Steps body = {LaunchStep{0, {1}}, AssertStep{combine(slot(0), Op::mod, number(2)), "even"}};
  const Function f = function({variant({2, {}, {WorkspaceStep{"T", 1, slot(0), body}}})});
  EXPECT_THROW(call(f, 50'000'000), ArgumentError);
  call(f, 49'999'999);
  EXPECT_EQ(recorder->seen[0], recorder->seen[1]);
  EXPECT_EQ(recorder->seen[0] % 64, 0U);
  EXPECT_THROW(call(f, INT64_MAX), DeviceError);
}

using Counts = std::vector<std::atomic<int>>;

int32_t count_visits(int64_t begin, int64_t end, const void* counts) {
  for (int64_t i = begin; i < end; ++i) ++(*static_cast<Counts*>(const_cast<void*>(counts)))[i];
  return 0;
}

bool visits_each_once(int64_t count) {
  Counts counts(count);
  return treadle_parallel_for(count_visits, count, &counts) == 0 &&
         std::ranges::all_of(counts, [](int visits) { return visits == 1; });
}

TEST(ThreadPool, VisitsEachIterationOnceForConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (int i = 0; i < 3; ++i) {
    callers.emplace_back([] {
      for (int count = 0; count < 1500; ++count) ASSERT_TRUE(visits_each_once(count)) << count;
    });
  }
}

TEST(ThreadPool, RunsNestedLoops) {
  const auto outer = [](int64_t, int64_t, const void*) -> int32_t { return visits_each_once(100) ? 0 : 1; };
  EXPECT_EQ(treadle_parallel_for(outer, 50, nullptr), 0);
}

TEST(ThreadPool, ReportsAFailureAndCarriesOn) {
  const auto fails_last = [](int64_t, int64_t end, const void*) -> int32_t { return end == INT64_MAX ? 7 : 0; };
  EXPECT_EQ(treadle_parallel_for(fails_last, INT64_MAX, nullptr), 7);
  EXPECT_TRUE(visits_each_once(1000));
}

}  // namespace
}  // namespace treadle::runtime
