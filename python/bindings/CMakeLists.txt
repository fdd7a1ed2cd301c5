find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE treadle_driver)
# Visible LLVM symbols would collide with the LLVM inside OpenCL and Vulkan drivers.
target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL)

# A development build puts the module into the source tree's package, so that it can be imported from there.
if(SKBUILD)
  set(package_dir ${CMAKE_CURRENT_BINARY_DIR})
  install(TARGETS _core LIBRARY DESTINATION treadle)
  install(FILES ${package_dir}/_core.pyi DESTINATION treadle)
elseif(TREADLE_SANITIZE)
  set(package_dir ${PROJECT_BINARY_DIR}/module)
else()
  set(package_dir ${PROJECT_SOURCE_DIR}/python/treadle)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})

nanobind_add_stub(_core_stub MODULE _core OUTPUT ${package_dir}/_core.pyi PYTHON_PATH ${package_dir} DEPENDS _core
                  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt INCLUDE_PRIVATE)

# The package has the runtime library, its headers and its CMake package, in a checkout as in a wheel.
add_custom_target(_core_runtime ALL DEPENDS treadle_installed_runtime)
if(NOT SKBUILD)
  add_custom_command(TARGET _core_runtime POST_BUILD COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR}
                     --component runtime --prefix ${package_dir} > /dev/null)
endif()
add_dependencies(_core_stub _core_runtime)
