#include "arith/analyzer.h"

#include <gtest/gtest.h>

#include "ir/operators.h"

namespace treadle {
namespace {

class AnalyzerTest : public testing::Test {
 protected:
  Var below(const Expr& extent) {
    Var var("i", kInt64);
    analyzer.bind_range(var, extent);
    return var;
  }
  Var below(int64_t extent) { return below(int64(extent)); }
  Var size() {
    Var var("n", kInt64);
    analyzer.bind_size(var);
    return var;
  }
  testing::AssertionResult becomes(const Expr& expr, const Expr& expected) {
    const Expr actual = analyzer.simplify(expr);
    if (identical(actual, expected)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << to_string(actual) << " is not " << to_string(expected);
  }

  Analyzer analyzer;
};

TEST_F(AnalyzerTest, UndoesASplit) {
  const Var outer = below(100);
  const Var lane = below(4);
  EXPECT_TRUE(becomes(floor_div(outer * 4 + lane, 4), outer));
  EXPECT_TRUE(becomes(floor_div(outer * 4 + lane, 32), floor_div(outer, 8)));
  EXPECT_TRUE(becomes(floor_mod(outer * 4 + lane, 32), floor_mod(outer, 8) * 4 + lane));
  EXPECT_TRUE(becomes(lt(outer * 4 + lane, 200), lt(outer, 50)));
}

TEST_F(AnalyzerTest, UndoesAFusionOfSymbolicExtents) {
  const Var n = size();
  const Var m = size();
  const Var fused = below(n * m * 3);
  const Expr rows = floor_div(fused, m);
  EXPECT_TRUE(becomes((floor_div(rows, n) * n + floor_mod(rows, n)) * m + floor_mod(fused, m), fused));
  EXPECT_TRUE(analyzer.can_prove(lt(rows, n * 3)));
}

TEST_F(AnalyzerTest, ProvesOnlyTheGuardsThatHold) {
  const Var n = size();
  const Var whole = below(floor_div(n, 8));
  const Var any = below(tiles_of(n, 8));
  const Var lane = below(8);
  EXPECT_TRUE(analyzer.can_prove(lt(whole * 8 + lane, n)));
  EXPECT_TRUE(analyzer.can_prove(lt(any * 8, n)));
  EXPECT_FALSE(analyzer.can_prove(lt(any * 8 + lane, n)));
  {
    const auto inside = analyzer.assume(lt(any * 8 + 7, n));
    EXPECT_TRUE(analyzer.can_prove(lt(any * 8 + lane, n)));
  }
  EXPECT_FALSE(analyzer.can_prove(lt(any * 8 + lane, n)));
}

TEST_F(AnalyzerTest, LeavesArithmeticThatMayWrap) {
  const Var x("x");
  EXPECT_FALSE(analyzer.can_prove(lt(x, x + 1)));
  EXPECT_TRUE(becomes(floor_div(x * 4, 4), floor_div(x * 4, 4)));
  EXPECT_EQ(analyzer.known_factor(x * 12), 4);
  EXPECT_FALSE(analyzer.can_prove(ge(below(size()) * 6364136223846793005, 0)));
}

TEST_F(AnalyzerTest, FindsTheIntervalOfATile) {
  const Var tile = below(52);
  const Var row = below(80);
  const std::optional<Interval> words = analyzer.interval_over(floor_div(tile * 80 + row, 10), {row});
  ASSERT_TRUE(words);
  EXPECT_TRUE(becomes(words->min, tile * 8));
  EXPECT_TRUE(becomes(words->max, tile * 8 + 7));
}

TEST_F(AnalyzerTest, KnowsALaneIndexThatIsNotLinear) {
  const Var thread = below(64);
  const Var lane = below(4);
  EXPECT_FALSE(analyzer.linear_in(floor_mod(thread * 6 + lane, 8), lane));
  EXPECT_TRUE(analyzer.linear_in(floor_mod(thread * 4 + lane, 8), lane));
}

}  // namespace
}  // namespace treadle
