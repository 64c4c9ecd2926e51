// Linked into every `cuda` variant, whose own copy of the runtime alone knows of a failed launch.
#include <cuda_runtime.h>

extern "C" const char *kernelstudy_launch_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
