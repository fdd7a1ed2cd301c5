// What CPU rules need to know of their work: which way its data runs, and how to share it among threads.

#pragma once

#include "rules/map.h"

namespace treadle {

/// Less work than this does not repay waking a thread.
inline constexpr int64_t kLeastTaskCycles = 30'000;

inline int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }
/// The length of each of `count` parts, as a multiple of `step`.
inline int64_t even_length(int64_t whole, int64_t count, int64_t step) {
  return parts_of(parts_of(whole, count), step) * step;
}

/// About how many bytes `values` load in runs along `axis`, over all of `axes`.
double bytes_along(const Axis& axis, const std::vector<Expr>& values, const std::vector<Axis>& axes,
                   Analyzer& analyzer);

/// The lanes of a vector of `type` along `axis`, or of `registers` of them. There are fewer if `values` would be
/// computed a lane at a time, and whole packed words' worth if they unpack any.
int lanes_along(const Axis& axis, const std::vector<Expr>& values, DataType type, int registers, const Target& target,
                Analyzer& analyzer);

/// About how many cycles one point of `values` takes, in vectors.
double cycles_of(const std::vector<Expr>& values);

/// `body` at each point of `grid`, in parallel. A thread is given enough points to repay waking it, if each takes
/// `cycles`. Those share the buffers of `scratch`.
Stmt in_tasks(const std::vector<Axis>& grid, const Expr& cycles, const std::vector<Buffer>& scratch, const Stmt& body);

Buffer local_array(std::string name, DataType type, const Expr& size);

}  // namespace treadle
