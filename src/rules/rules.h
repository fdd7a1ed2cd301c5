// The rules of the automatic schedule. schedule_stages.cpp has the order in which they are tried.

#pragma once

#include "rules/stage.h"

namespace treadle {

Rule contraction_by_threads;
Rule few_rows;
Rule map_on_cpu;
Rule map_on_gpu;
Rule product_on_cpu;
Rule product_on_tensor_cores;
Rule reduce_on_cpu;
Rule reduce_on_gpu;

}  // namespace treadle
