# Defines treadle_llvm: LLVM's headers, and the static libraries that make machine code.
# Set LLVM_DIR to choose an installation. Otherwise the oldest that will do is taken, as it is the best tested.

if(NOT LLVM_DIR)
  # LLVM's package accepts only an exact major version, and Debian keeps each in a folder of its own.
  foreach(major RANGE 19 40)
    if(EXISTS /usr/lib/llvm-${major}/lib/cmake/llvm/LLVMConfig.cmake)
      set(LLVM_DIR /usr/lib/llvm-${major}/lib/cmake/llvm CACHE PATH "The folder that holds LLVMConfig.cmake" FORCE)
      break()
    endif()
  endforeach()
endif()
find_package(LLVM CONFIG REQUIRED)
if(LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "treadle needs LLVM 19 or later, but found ${LLVM_VERSION}. Install llvm-19-dev, or set LLVM_DIR.")
endif()

add_library(treadle_llvm INTERFACE)
target_include_directories(treadle_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(treadle_llvm INTERFACE LLVMPasses LLVM${LLVM_NATIVE_ARCH}CodeGen)
