"""Runs the NVRTC backend's CUDA source on the CPU, through the backend's own calls to the driver.

g++ stands in for NVRTC, and a small library for NVIDIA's driver. The programs' threads share
nothing, so running them one after another gives what a GPU should, apart from rounding.
"""

import ctypes
import itertools
import subprocess
from functools import cache

from skfalkon._operators.backends.nvrtc import compiler

# What CUDA's compiler knows without being told.
BUILT_IN = """
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __builtin_assume(truth) if (!(truth)) __builtin_trap()
#define BOTH_TYPES(name) \\
    static float name(float x) { return __builtin_##name##f(x); } \\
    static double name(double x) { return __builtin_##name(x); }
BOTH_TYPES(exp2) BOTH_TYPES(sqrt) BOTH_TYPES(fabs) BOTH_TYPES(tanh)
static struct { unsigned x, y; } gridDim, blockIdx, threadIdx;
"""
RUN_EVERY_THREAD = """
// Braces evaluate the arguments from left to right, which a function's call does not.
struct Call { template <class... T> Call(void (*f)(T...), T... values) { f(values...); } };
template <class... T> void call(void (*f)(T...), void** next) { Call{f, *(T*)*next++...}; }
#define EACH(index, n) for (index = 0; index < n; index++)
extern "C" int run_NAME(unsigned grid_x, unsigned grid_y, unsigned x, unsigned y, void** values) {
    if (x * y > 32 * WARPS) return 1;
    gridDim = {grid_x, grid_y};
    EACH(blockIdx.x, grid_x) EACH(blockIdx.y, grid_y) EACH(threadIdx.x, x) EACH(threadIdx.y, y)
        call(NAME, values);
    return 0;
}
"""
# Its handles need 64 bits, as the real ones do. `refusal` is the status of the next launches.
DRIVER = """
#include <dlfcn.h>
#include <stdio.h>
typedef int Run(unsigned, unsigned, unsigned, unsigned, void**);
static char contexts[2];
static void* pushed[8];
enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
extern "C" {
int n_pushed, n_launches, last_device, refusal;
void* last_stream;
int cuGetErrorString(int status, const char** text) { *text = "as asked for"; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { *context = contexts + device; return 0; }
int cuCtxPushCurrent_v2(void* context) { pushed[n_pushed++] = context; return 0; }
int cuCtxPopCurrent_v2(void** context) { *context = pushed[--n_pushed]; return 0; }
int cuModuleLoadData(void** module, const char* path) {
    *module = dlopen(path, RTLD_NOW);
    return !n_pushed ? INVALID_CONTEXT : *module ? 0 : INVALID_VALUE;
}
int cuModuleGetFunction(void** program, void* module, const char* name) {
    char runner[64];
    snprintf(runner, sizeof runner, "run_%s", name);
    return (*program = dlsym(module, runner)) ? 0 : NOT_FOUND;
}
int cuLaunchKernel(Run* program, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x,
                   unsigned y, unsigned z, unsigned shared, void* stream, void** arguments,
                   void** extra) {
    if (!n_pushed) return INVALID_CONTEXT;
    if (!grid_x || !grid_y || grid_y > 65535 || grid_z != 1 || z != 1 || shared || extra)
        return INVALID_VALUE;
    n_launches++, last_stream = stream, last_device = (char*)pushed[n_pushed - 1] - contexts;
    return refusal ? refusal : program(grid_x, grid_y, x, y, arguments);
}
}
"""


class Emulator:
    """Builds its libraries in a folder, each of them once."""

    def __init__(self, folder):
        self._paths = (folder / f"{number}.so" for number in itertools.count())
        self._build = cache(self._build)
        self.driver = ctypes.CDLL(self._build(DRIVER))

    def _build(self, source):
        path = str(next(self._paths))
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", path, "-ldl"]
        subprocess.run(command, input=source.encode(), check=True)
        return path

    def machine_code(self, program, definitions, capability):
        """What the driver here loads is the path of a library."""
        runner = RUN_EVERY_THREAD.replace("NAME", program)
        return self._build(BUILT_IN + compiler.source_of(program, definitions) + runner).encode()

    def variable(self, name, kind=ctypes.c_int):
        return kind.in_dll(self.driver, name)
