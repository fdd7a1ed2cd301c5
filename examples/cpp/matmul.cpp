// Defines, schedules, compiles, calls and exports a matrix product.

#include <iostream>
#include <treadle/treadle.hpp>

namespace td = treadle::api;

int main() try {
  const td::Expr m = td::var("m");
  const td::Tensor a = td::placeholder({m, 3}, "float32", "A");
  const td::Tensor b = td::placeholder({3, 2}, "float32", "B");
  const td::Axis k = td::reduce_axis(3, "k");
  const td::Tensor c =
      td::compute({m, 2}, [&](td::Expr i, td::Expr j) { return td::sum(a(i, k) * b(k, j), {k}); }, "C");

  const td::Schedule schedule({c});  // without one, a function gets the automatic schedule
  const auto [outer, inner] = schedule[c].split(schedule[c].axis(0), 16);
  schedule[c].parallel(outer);
  const td::Executable matmul = td::compile(td::Function("matmul", {a, b, c}, schedule), "llvm");

  float x[] = {1, -2, 3, 4, 5, -6};
  float w[] = {7, 8, -9, 10, 11, 12};
  float y[4];
  matmul(td::Array(x, {2, 3}), td::Array(w, {3, 2}), td::Array(y, {2, 2}));
  for (const float value : y) std::cout << value << ' ';  // 58 24 -83 10

  td::export_library(matmul, "matmul.tdl");
} catch (const td::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
