"""The CUDA kernels' own text, built by a C++ compiler and run on the CPU, one thread after another."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from rayjobs.device import THREADS_PER_BLOCK

MAX_ARGUMENT_BYTES = 4096
SHIM = r"""
#include <math.h>
#include <type_traits>
#include <utility>
#define __global__
#define __device__
static struct { int x; } blockIdx, blockDim, threadIdx;
static int atomicAdd(int* total, int step) { return (*total += step) - step; }

// Arguments arrive as CUDA takes them, a pointer to each. Blocks run backwards: a GPU promises no order.
template <class... T, size_t... I>
static void run(void (*kernel)(T...), int blocks, int threads, void** values, std::index_sequence<I...>) {
  blockDim.x = threads;
  for (blockIdx.x = blocks - 1; blockIdx.x >= 0; --blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(*static_cast<T*>(values[I])...);
}
template <class... T> static void run(void (*kernel)(T...), int blocks, int threads, void** values) {
  run(kernel, blocks, threads, values, std::index_sequence_for<T...>{});
}
template <class... T> static const char* types(void (*)(T...)) {
  static const char codes[] = {
    (std::is_pointer_v<T> ? 'P' : std::is_same_v<T, int> ? 'i' : std::is_same_v<T, float> ? 'f' :
     std::is_same_v<T, double> ? 'd' : std::is_class_v<T> ? 'V' : '?')..., 0};
  return codes;
}
template <class... T> static int size(void (*)(T...)) { return (sizeof(T) + ...); }
#define EXPORT(name) \
  extern "C" void run_##name(int blocks, int threads, void** values) { run(name, blocks, threads, values); } \
  extern "C" int size_##name() { return size(name); } \
  extern "C" const char* types_##name() { return types(name); }
"""


def is_struct(value):
    """CuPy passes an array of one such item by value."""
    return value.dtype.names is not None and value.size == 1


def kernel_names(source):
    return re.findall(r"__global__ void (\w+)", source)


@cache
def _build(source):
    compiler = shutil.which("g++") or shutil.which("clang++") or pytest.skip("there is no C++ compiler")
    text = "\n".join([SHIM, source, *(f"EXPORT({name})" for name in kernel_names(source))])
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
        subprocess.run([compiler, *flags, "-", "-o", library], input=text, text=True, check=True)
        return ctypes.CDLL(str(library))


def run_kernel(source, name, blocks, threads, arguments):
    """Arguments are NumPy arrays, structs and scalars of the declared types. A uint64 is an address."""
    library = _build(source)
    types = library[f"types_{name}"]
    types.restype = ctypes.c_char_p
    assert all(value.flags.c_contiguous for value in arguments), name
    values = [
        np.array(value.ctypes.data, np.uintp)
        if isinstance(value, np.ndarray) and not is_struct(value)
        else np.array(value)
        for value in arguments
    ]
    given = "".join("P" if value.dtype == np.uintp else value.dtype.char for value in values)
    assert given == types().decode(), name
    assert sum(value.nbytes for value in values) == library[f"size_{name}"]() <= MAX_ARGUMENT_BYTES, name
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    library[f"run_{name}"](blocks, threads, pointers)


def launcher(source):
    """What `Gpu.compile` returns, for NumPy arrays."""

    def launch(name, thread_count, *arguments):
        run_kernel(source, name, -(-thread_count // THREADS_PER_BLOCK), THREADS_PER_BLOCK, arguments)

    return launch
