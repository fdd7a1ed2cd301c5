# The two shared libraries that are installed, with the headers of include/. Each exports only those headers' names.
#
#   treadle::runtime  loads and calls exported libraries
#   treadle::treadle  does that too, and has the compiler

include(CMakePackageConfigHelpers)

set(headers ${PROJECT_SOURCE_DIR}/include)
if(SKBUILD)
  set(prefix treadle/)
endif()

add_library(treadle_c_api OBJECT c/runtime.cpp)
target_include_directories(treadle_c_api PUBLIC ${headers})
target_link_libraries(treadle_c_api PUBLIC treadle_runtime)

# The runtime library is to need nothing but the system's C and C++ libraries.
foreach(part support runtime c_api)
  target_compile_definitions(treadle_${part} PRIVATE $<$<NOT:$<BOOL:${TREADLE_SANITIZE}>>:FMT_HEADER_ONLY>)
endforeach()

function(treadle_installed_library name file)
  set(target treadle_installed_${name})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_library(${target} SHARED)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${file} LINK_DEPENDS ${exports})
  target_link_libraries(${target} PRIVATE treadle_c_api)
  # It stays loaded, as its pool's threads may outlive any call.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--as-needed,-z,nodelete)
  install(TARGETS ${target} EXPORT treadle-${name} LIBRARY DESTINATION ${prefix}lib COMPONENT ${name}
          INCLUDES DESTINATION ${prefix}include)
  install(EXPORT treadle-${name} NAMESPACE treadle:: DESTINATION ${prefix}lib/cmake/treadle COMPONENT ${name})
endfunction()

treadle_installed_library(runtime treadle_runtime)
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${headers}/treadle/runtime.h ${headers}/treadle/runtime.hpp DESTINATION ${prefix}include/treadle
        COMPONENT runtime)
install(FILES treadle-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/treadle-config-version.cmake
        DESTINATION ${prefix}lib/cmake/treadle COMPONENT runtime)

if(SKBUILD)
  # The runtime opens it at first need, and a wheel's user may not have it.
  find_library(SLEEF_LIBRARY sleef REQUIRED)
  file(REAL_PATH ${SLEEF_LIBRARY} sleef)
  install(PROGRAMS ${sleef} DESTINATION ${prefix}lib RENAME libsleef.so.3 COMPONENT runtime)
else()
  add_library(treadle_cpp_api OBJECT cpp/expressions.cpp cpp/schedules.cpp)
  target_link_libraries(treadle_cpp_api PUBLIC treadle_c_api treadle_driver)
  treadle_installed_library(treadle treadle)
  target_link_libraries(treadle_installed_treadle PRIVATE treadle_cpp_api)
  target_compile_features(treadle_installed_treadle INTERFACE cxx_std_20)
  install(FILES ${headers}/treadle/treadle.hpp DESTINATION include/treadle COMPONENT treadle)
endif()
