cmake_minimum_required(VERSION 3.20)
project(example LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(treadle 0.1 REQUIRED)

# A wheel has the runtime, but not the compiler's library.
if(TARGET treadle::treadle)
  add_executable(matmul matmul.cpp)
  target_link_libraries(matmul PRIVATE treadle::treadle)
endif()

add_executable(load load.cpp)
target_link_libraries(load PRIVATE treadle::runtime)
