// Runs an exported kernel, with no Python. The argument, if there is one, is cuda, opencl or vulkan.
//
//   python export.py
//   cc main.c $(treadle config --cflags --libs) -lm
//   ./a.out

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.tdl.h"

enum { ROWS = 3, COLUMNS = 37 };

static void check(TreadleStatus status) {
  if (status == TREADLE_OK) return;
  fprintf(stderr, "%s\n", treadle_last_error());
  exit(1);
}

static DLDevice device_named(const char* name) {
  if (strcmp(name, "cuda") == 0) return (DLDevice){kDLCUDA, 0};
  if (strcmp(name, "opencl") == 0) return (DLDevice){kDLOpenCL, 0};
  if (strcmp(name, "vulkan") == 0) return (DLDevice){kDLVulkan, 0};
  return (DLDevice){kDLCPU, 0};
}

int main(int argc, char** argv) {
  float x[ROWS][COLUMNS];
  float y[ROWS][COLUMNS];
  for (int i = 0; i < ROWS; ++i) {
    for (int j = 0; j < COLUMNS; ++j) x[i][j] = (float)(j - 11 * i) / 4;
  }
  int64_t shape[] = {ROWS, COLUMNS};
  const DLDataType float32 = {kDLFloat, 32, 1};
  const DLTensor host_x = {.data = x, .device = {kDLCPU, 0}, .ndim = 2, .dtype = float32, .shape = shape};
  const DLTensor host_y = {.data = y, .device = {kDLCPU, 0}, .ndim = 2, .dtype = float32, .shape = shape};

  TreadleLibrary* library;
  check(treadle_load("kernels.tdl", &library));
  const DLDevice device = device_named(argc > 1 ? argv[1] : "cpu");
  if (device.device_type == kDLCPU) {
    check(td_kernels_rms_norm(library, &host_x, 0.25F, &host_y, NULL));
  } else {
    DLTensor* device_x;
    DLTensor* device_y;
    check(treadle_empty(2, shape, float32, device, &device_x));
    check(treadle_empty(2, shape, float32, device, &device_y));
    check(treadle_copy(device_x, &host_x));
    check(td_kernels_rms_norm(library, device_x, 0.25F, device_y, NULL));  // the last is CUDA's stream
    check(treadle_copy(&host_y, device_y));
    treadle_free(device_x);
    treadle_free(device_y);
  }
  treadle_unload(library);

  int wrong = 0;
  for (int i = 0; i < ROWS; ++i) {
    double squares = 0;
    for (int j = 0; j < COLUMNS; ++j) squares += x[i][j] * x[i][j];
    for (int j = 0; j < COLUMNS; ++j) wrong += !(fabs(y[i][j] - x[i][j] / sqrt(squares / COLUMNS + 0.25)) < 1e-5);
  }
  printf("%d of %d results are wrong\n", wrong, ROWS * COLUMNS);
  return wrong != 0;
}
