# Defines treadle::runtime and, unless this is a wheel's copy, treadle::treadle. A program links one of the two.

include(${CMAKE_CURRENT_LIST_DIR}/treadle-runtime.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/treadle-treadle.cmake OPTIONAL)
