find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(treadle_tests ${sources})
target_link_libraries(treadle_tests PRIVATE treadle_driver GTest::gtest_main)
add_test(NAME treadle_tests COMMAND treadle_tests)
