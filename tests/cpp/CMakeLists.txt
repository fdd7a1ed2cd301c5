find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(treadle_tests ${sources})
target_link_libraries(treadle_tests PRIVATE treadle_c_api treadle_cpp_api GTest::gtest_main)
set_source_files_properties(api_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TREADLE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/python/data")
add_test(NAME treadle_tests COMMAND treadle_tests)
