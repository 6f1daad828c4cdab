/* A stand-in for NVIDIA's libcuda and libnvidia-ml, which runs the kernels' own source on the CPU.
 *
 *     cc -O2 -shared -fPIC -I. stand-in.c -lm -o libcuda.so.1 && ln -s libcuda.so.1 libnvidia-ml.so.1
 *
 * Its GPUs have 3 SMs, 512 KiB and a clock of their own, so a speed does not depend on the machine that runs it.
 * machine.c lists what the environment can change. With NVIDIA's cuda.h on the path, -DWITH_CUDA_H checks cuda.c by it. */
#define _GNU_SOURCE
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../kernels/hopper.cu"
#include "../kernels/memory.cu"
#include "../kernels/scalar.cu"
#include "../kernels/tensor.cu"

#include "machine.c"
#include "units.c"
#include "tensor-cores.c"
#include "cuda.c"
#include "nvml.c"
