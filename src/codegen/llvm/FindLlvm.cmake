# Defines treadle_llvm: LLVM's headers and the static libraries that the JIT needs.
add_library(treadle_llvm INTERFACE)
