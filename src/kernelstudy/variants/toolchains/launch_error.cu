// Linked into every `cuda` variant. Each has its own copy of the CUDA runtime, and only that copy
// can report a failed launch.
#include <cuda_runtime.h>

extern "C" const char *kernelstudy_launch_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
