find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(glslang CONFIG REQUIRED)
# Only the headers: the loaders are opened at run time.
find_path(TREADLE_OPENCL_HEADERS CL/cl.h REQUIRED)
find_path(TREADLE_VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)

# One static library a folder. The libraries that it names are the only layers that it may use.
function(treadle_layer folder)
  string(REPLACE "/" "_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_library(treadle_${name} STATIC ${sources})
    target_include_directories(treadle_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(treadle_${name} PUBLIC ${ARGN})
    # Unoptimised, a file spends two thirds of its time on the IR's headers.
    if(TREADLE_SANITIZE AND name STREQUAL "ir")
      target_precompile_headers(treadle_ir PRIVATE <algorithm> <ranges> ir/operators.h ir/queries.h)
    elseif(TREADLE_SANITIZE AND TARGET treadle_ir)
      target_precompile_headers(treadle_${name} REUSE_FROM treadle_ir)
    endif()
  else()
    add_library(treadle_${name} INTERFACE)
    target_link_libraries(treadle_${name} INTERFACE ${ARGN})
  endif()
endfunction()

include(codegen/llvm/FindLlvm.cmake)

treadle_layer(support fmt::fmt Threads::Threads)
treadle_layer(target treadle_support nlohmann_json::nlohmann_json)
treadle_layer(runtime treadle_support ${CMAKE_DL_LIBS})
treadle_layer(ir treadle_support)
treadle_layer(arith treadle_ir)
treadle_layer(schedule treadle_arith)
treadle_layer(te treadle_schedule)
treadle_layer(rules treadle_schedule treadle_target)
treadle_layer(lower treadle_arith treadle_target treadle_runtime)
treadle_layer(codegen/math treadle_ir)
treadle_layer(codegen/c treadle_codegen_math treadle_arith)
treadle_layer(codegen/cuda treadle_codegen_c treadle_target treadle_runtime)
treadle_layer(codegen/opencl treadle_codegen_c treadle_target treadle_runtime)
treadle_layer(codegen/metal treadle_codegen_c treadle_target treadle_runtime)
treadle_layer(codegen/vulkan treadle_codegen_c treadle_target treadle_runtime
  glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits)
treadle_layer(codegen/llvm treadle_codegen_math treadle_arith treadle_target treadle_runtime treadle_llvm)
treadle_layer(simulate treadle_ir treadle_runtime)
treadle_layer(driver treadle_simulate treadle_te treadle_rules treadle_lower treadle_codegen_cuda treadle_codegen_llvm
              treadle_codegen_metal treadle_codegen_opencl treadle_codegen_vulkan)

target_include_directories(treadle_runtime SYSTEM PRIVATE ${TREADLE_OPENCL_HEADERS} ${TREADLE_VULKAN_HEADERS})

# This check reads a mark in front of each function that is called through a pointer, and generated code has none.
target_compile_options(treadle_runtime PRIVATE $<$<BOOL:${TREADLE_SANITIZE}>:-fno-sanitize=function>)
# This one reads the types' run-time information, and glslang is built with none.
target_compile_options(treadle_codegen_vulkan PRIVATE $<$<BOOL:${TREADLE_SANITIZE}>:-fno-sanitize=vptr>)

add_subdirectory(api)
