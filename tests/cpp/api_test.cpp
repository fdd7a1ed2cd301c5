// The installed interfaces, as a program sees them. test_installed.py builds programs against the installed files.

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <treadle/treadle.hpp>

namespace {

namespace td = treadle::api;
using td::Expr;

class Api : public testing::Test {
 protected:
  void SetUp() override { setenv("TREADLE_CACHE", "0", 1); }  // NOLINT(concurrency-mt-unsafe)
};

std::string refusal(TreadleStatus status, const std::function<void()>& work) {
  try {
    work();
  } catch (const td::Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

TEST_F(Api, OperatorsMeanWhatTheyDoInPython) {
  const td::Tensor a = td::placeholder({2}, "int32");
  const Expr x = a(0);
  const Expr y = a(1);
  const std::vector<std::pair<Expr, double>> cases{{x + y, -4},
                                                   {x - y, -10},
                                                   {x * y, -21},
                                                   {floordiv(x, y), -3},
                                                   {floormod(x, y), 2},
                                                   {x & y, 1},
                                                   {x | y, -5},
                                                   {x ^ y, -6},
                                                   {x << y, -56},
                                                   {x >> 1, -4},
                                                   {-x, 7},
                                                   {abs(x), 7},
                                                   {minimum(x, y), -7},
                                                   {maximum(x, y), 3},
                                                   {x / 2.0, -3.5},
                                                   {x == -7, 1},
                                                   {x != -7, 0},
                                                   {y < 3, 0},
                                                   {y <= 3, 1},
                                                   {y > 3, 0},
                                                   {y >= 3, 1},
                                                   {!(x < y), 0},
                                                   {x < 0 && y < 0, 0},
                                                   {x < 0 || y < 0, 1},
                                                   {if_then_else(x > 0, x, y), 3},
                                                   {y.astype("float64") * 0.1, 3 * 0.1},
                                                   {td::math("copysign", {2.0, x}), -2},
                                                   {x * (int64_t{1} << 40), -0x7p40}};
  const int count = static_cast<int>(cases.size());
  const td::Tensor all = td::compute({count}, [&](const Expr& i) {
    Expr value = 0.0;
    for (int n = 0; n < count; ++n) value = if_then_else(i == n, cases[n].first.astype("float64"), value);
    return value;
  });
  const int32_t given[] = {-7, 3};
  std::vector<double> results(count);
  td::compile(td::Function("all", {a, all}))(td::Array(given, {2}), td::Array(results.data(), {count}));
  for (int n = 0; n < count; ++n) EXPECT_EQ(results[n], cases[n].second) << "case " << n;
}

TEST_F(Api, ANumberIsComparedAsItIsInPython) {
  const td::Tensor a = td::placeholder({1}, "uint32");
  const Expr tenth = (a(0).astype("float32") / 70).astype("float16");
  const std::vector<Expr> truths{a(0) > -1,
                                 -1 < a(0),
                                 a(0) - 8 != -1,
                                 a(0).astype("uint64") >= -5,
                                 -a(0).astype("int64") < UINT64_MAX,
                                 tenth == 0.1,
                                 a(0).astype("float64") / 70 == 0.1};
  const td::Tensor bits = td::compute({1}, [&](const Expr&) {
    Expr all = 0;
    for (const Expr& truth : truths) all = all * 2 + truth.astype("int32");
    return all;
  });
  const uint32_t seven = 7;
  int32_t result = 0;
  td::compile(td::Function("bits", {a, bits}))(td::Array(&seven, {1}), td::Array(&result, {1}));
  EXPECT_EQ(result, 0b1111111);
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { a(0) << 32; }), "cannot shift uint32 by 32");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { floordiv(a(0), 0); }), "divided by zero");
}

TEST_F(Api, SchedulesKeepResultsAndLibrariesKeepFunctions) {
  const Expr shift = td::var("shift", "float32");
  const td::Tensor a = td::placeholder({td::var("m"), 7}, "float32", "A");
  const td::Tensor b = td::compute({a.shape()[0], 7}, [&](const Expr& i, const Expr& j) { return a(i, j) + shift; });
  const td::Axis k = td::reduce_axis(7);
  const auto rows = [&](const auto& reduce) {
    return td::compute({a.shape()[0]}, [&](const Expr& i) { return reduce(b(i, k), {k}); });
  };
  const td::Tensor sums = rows(td::sum);
  const td::Schedule s({sums});
  s[b].compute_inline();
  const td::Tensor parts = s.rfactor(sums, s[sums].split(s[sums].reduce_axis(0), 4).second);
  const auto [outer, inner] = s[sums].split(s[sums].axis(0), 2);
  s[sums].parallel(outer);
  s[sums].unroll(inner);
  s[parts].compute_at(s[sums], outer);
  const td::Function scheduled("sums", {a, shift, sums}, s);
  EXPECT_HAS(scheduled.script(), "T.parallel(");

  const td::Executable compiled = td::compile(
      {scheduled, td::Function("most", {a, shift, rows(td::max)}), td::Function("least", {a, shift, rows(td::min)})});
  const std::string path = testing::TempDir() + "treadle-" + std::to_string(getpid());
  td::export_library(compiled["most"], path);
  const td::Executable loaded = td::load_module(path);
  std::filesystem::remove(path);
  std::filesystem::remove(path + ".h");

  float x[3][7];
  for (int i = 0; i < 21; ++i) x[i / 7][i % 7] = static_cast<float>(i - 30);
  const auto run = [&](const td::Executable& function) {
    std::vector<float> y(3);
    const td::Array result({3}, td::dtype_of<float>());
    function(td::Array(&x[0][0], {3, 7}).copy_to(td::cpu()), 0.5, result);
    td::Array(y.data(), {3}).copy_from(result);
    return y;
  };
  EXPECT_EQ(run(loaded["sums"]), (std::vector{-185.5F, -136.5F, -87.5F}));
  EXPECT_EQ(run(loaded), (std::vector{-23.5F, -16.5F, -9.5F}));
  EXPECT_EQ(run(compiled["least"]), (std::vector{-29.5F, -22.5F, -15.5F}));
  EXPECT_HAS(refusal(TREADLE_ARGUMENT_ERROR, [&] { run(compiled); }), "no entry function");
  EXPECT_HAS(refusal(TREADLE_ARGUMENT_ERROR, [&] { run(loaded["mean"]); }), "least, most, sums");
}

TEST_F(Api, AGpuScheduleGivesItsSource) {
  const td::Tensor a = td::placeholder({6, 16}, "float32", "A");
  const td::Tensor b = td::compute({6, 16}, [&](const Expr& i, const Expr& j) { return td::exp(a(i, 15 - j)); }, "B");
  const td::Schedule s({b});
  const td::Tensor staged = s.cache_read(a, "shared", {b});
  const td::Tensor own = s.cache_write(b, "local");
  const auto [thread, lane] = s[b].split(s[b].axis(1), 4);
  s[b].reorder({s[b].axis(0), thread, lane});
  s[b].bind(s[b].axis(0), "blockIdx.x");
  s[b].bind(thread, "threadIdx.x");
  s[b].vectorize(lane);
  s[own].compute_at(s[b], thread);
  s[staged].compute_at(s[b], s[b].axis(0));
  s[staged].bind(s[staged].split(s[staged].fuse({s[staged].axis(0), s[staged].axis(1)}), 4).second, "threadIdx.x");
  EXPECT_HAS(td::source(td::compile(td::Function("flip", {a, b}, s), "metal")), "threadgroup_barrier");
}

TEST_F(Api, ErrorsHaveTheirKindAndTheCallersLine) {
  const td::Tensor a = td::placeholder({4}, "int32", "A");
  const td::Tensor b = td::compute({4}, [&](const Expr& i) { return a(i); }, "B");
  const td::Schedule s({b});
  const std::string here = "api_test.cpp:" + std::to_string(__LINE__ + 1);
  EXPECT_HAS(refusal(TREADLE_SCHEDULE_ERROR, [&] { s[b].split(s[b].axis(0), 0); }), here);
  EXPECT_HAS(refusal(TREADLE_SCHEDULE_ERROR, [&] { s[b].axis(1); }), "`B` has no axis 1");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { a(0) / 2; }), "ambiguous");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { a(0, 0); }), "`A`");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { td::math("exp", {}); }), "exp");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { td::placeholder({4}, "real"); }), "real");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { td::Function("f", {b}); }), "`A`");
  EXPECT_HAS(refusal(TREADLE_PROGRAM_ERROR, [&] { td::compile(td::Function("f", {a, b}), "abacus"); }), "abacus");
  EXPECT_HAS(refusal(TREADLE_ARGUMENT_ERROR, [] { td::source(td::Executable(nullptr)); }), "is empty");
}

TEST_F(Api, TheCInterfaceRefusesWhatIsMalformed) {
  const td::Executable iota = td::compile(td::Function("iota", {td::compute({3}, [](Expr i) { return i; }, "B")}));
  int32_t memory[3];
  const td::Array good(memory, {3});
  const auto refused = [&](const auto& spoil) {
    DLTensor tensor = good.dlpack();
    TreadleArgument argument = treadle_tensor(&tensor);
    spoil(tensor, argument);
    EXPECT_EQ(treadle_call(iota.library(), "iota", &argument, 1, nullptr), TREADLE_ARGUMENT_ERROR);
    EXPECT_HAS(treadle_last_error(), "argument `B` of `iota`");
    return std::string(treadle_last_error());
  };
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.data = nullptr; }), "no memory");
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.shape = nullptr; }), "`shape` is NULL");
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.ndim = -1; }), "`ndim` is -1");
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.dtype.lanes = 0; }), "0 lanes");
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.dtype.bits = 7; }), "7 bits");
  EXPECT_HAS(refused([](DLTensor& tensor, auto&) { tensor.device = td::cuda(); }), "must be on a cpu");
  EXPECT_HAS(refused([](auto&, TreadleArgument& argument) { argument = treadle_tensor(nullptr); }), "is NULL");
  EXPECT_HAS(refused([](auto&, TreadleArgument& argument) { argument = {}; }), "`kind` is 0");
  EXPECT_EQ(treadle_call(nullptr, "iota", nullptr, 0, nullptr), TREADLE_ARGUMENT_ERROR);
  EXPECT_EQ(treadle_call(iota.library(), "iota", nullptr, 1, nullptr), TREADLE_ARGUMENT_ERROR);
  EXPECT_HAS(refusal(TREADLE_ARGUMENT_ERROR, [] { td::Array({-1}, td::dtype_of<bool>()); }), "negative");
  EXPECT_HAS(refusal(TREADLE_DEVICE_ERROR, [] { td::Array({INT64_MAX}, td::dtype_of<double>()); }), "out of memory");
}

TEST_F(Api, ALibraryLoadsFromMemory) {
  std::ifstream file(TREADLE_TEST_DATA "/library_version_1.llvm.tdl", std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  TreadleLibrary* library = nullptr;
  ASSERT_EQ(treadle_load_bytes(bytes.data(), bytes.size(), &library), TREADLE_OK) << treadle_last_error();
  const float x[] = {-2, 4, 6};
  std::vector<float> y(3);
  const td::Executable sample(library);
  sample(td::Array(x, {3, 1}), 1, 0.5, td::Array(y.data(), {3, 1}));
  EXPECT_EQ(y, (std::vector<float>{0, 3, 4}));
  EXPECT_EQ(treadle_load_bytes(bytes.data(), bytes.size() - 1, &library), TREADLE_ARGUMENT_ERROR);
  EXPECT_EQ(library, nullptr);
}

}  // namespace
