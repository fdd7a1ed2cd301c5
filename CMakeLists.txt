cmake_minimum_required(VERSION 3.26)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
project(treadle VERSION ${version} LANGUAGES C CXX)

option(TREADLE_PYTHON "Build the Python module" ON)
option(TREADLE_TESTS "Build the C++ tests" OFF)
option(TREADLE_SANITIZE "Build with ASan and UBSan, which needs Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let every checkout and the wheel build share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# g++ 12 sees uninitialised reads in every move of a std::variant.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# The cache of compiled code tells one build from another by its id.
add_link_options(-Wl,--gc-sections,--build-id)

if(TREADLE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -gline-tables-only "SHELL:-Xclang -fno-pch-timestamp")
  add_compile_options(-Wno-overloaded-virtual -Wno-deprecated-declarations)  # the latter in libstdc++ 12 itself
  add_compile_definitions(TREADLE_SANITIZE _GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers} $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>:-shared-libasan>)
endif()

add_subdirectory(src)
if(TREADLE_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(TREADLE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
