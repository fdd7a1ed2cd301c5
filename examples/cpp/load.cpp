// Calls the library that matmul.cpp exported, with the runtime alone.

#include <iostream>
#include <treadle/runtime.hpp>

namespace td = treadle::api;

int main() try {
  const td::Executable library = td::load_module("matmul.tdl");
  float x[] = {1, -2, 3};
  float w[] = {7, 8, -9, 10, 11, 12};
  float y[2];
  library["matmul"](td::Array(x, {1, 3}), td::Array(w, {3, 2}), td::Array(y, {1, 2}));
  for (const float value : y) std::cout << value << ' ';  // 58 24
} catch (const td::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
