#include "ir/traverse.h"

#include <gtest/gtest.h>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

TEST(Traverse, SurvivesAVeryDeepExpression) {
  const Var x("x");
  const Var y("y");
  Expr sum = x;
  for (int i = 0; i < 150'000; ++i) sum = sum + x;
  const Expr renamed = substitute(sum, {{x, y}});
  EXPECT_EQ(variables_in(renamed), VarSet{y});
  EXPECT_TRUE(identical(substitute(renamed, {{y, x}}), sum));
}

TEST(Traverse, VisitsASharedNodeOnce) {
  const Var x("x");
  Expr square = x;
  for (int i = 0; i < 60; ++i) square = square * square;
  int products = 0;
  walk(substitute(square, {{x, Var("y")}}), [&](const Binary&) { ++products; });
  EXPECT_EQ(products, 60);
}

TEST(Traverse, RewriteSharesWhatDidNotChange) {
  const Var i("i");
  const Buffer a({.name = "A", .type = kInt32, .shape = {int64(4)}});
  const Stmt loop = For{i, constant(kInt32, 4), Store{a, {i}, i * 2}};
  EXPECT_TRUE(rewrite(loop, [](const If&) -> std::optional<Stmt> { return no_op(); }).same_as(loop));
}

TEST(Traverse, FreshCopyRenewsVariablesAndStorage) {
  const Var i("i");
  const Buffer a({.name = "A", .type = kInt32, .shape = {int64(4)}});
  const Stmt copy = fresh_copy(Allocate{a, For{i, constant(kInt32, 4), Store{a, {i}, i}}});
  const Buffer& renewed = copy.as<Allocate>()->buffer;
  EXPECT_NE(renewed->data, a->data);
  EXPECT_EQ(storage_use(copy).written, VarSet{renewed->data});
  EXPECT_FALSE(variables_in(copy).contains(i));
}

}  // namespace
}  // namespace treadle
