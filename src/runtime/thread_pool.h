#pragma once

namespace treadle::runtime {

/// How many threads share a parallel loop, the caller's included: `OMP_NUM_THREADS` if it is set, or else the
/// processors that this thread may run on. The pool reads it at a process's first parallel loop.
int configured_threads();

}  // namespace treadle::runtime
