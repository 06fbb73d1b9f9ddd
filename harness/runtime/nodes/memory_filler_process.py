"""Allocate all but FREE_GIB of each GPU, and wait.   usage: memory_filler_process.py GPUS FREE_GIB

Calls the driver directly, so that it needs no torch.
"""

import ctypes
import signal
import sys

GIB = 1 << 30


def main(gpu_count: int, free_gib: float) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *args: object) -> None:
        if code := getattr(driver, function)(*args):
            sys.exit(f"{function} failed with CUDA error {code}")

    call("cuInit", 0)
    held_gib = []
    for device in range(gpu_count):
        context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxSetCurrent", context)
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        if (excess := free.value - int(free_gib * GIB)) <= 0:
            sys.exit(f"only {free.value / GIB:.1f} GiB is free to begin with")
        call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(excess))
        held_gib.append(excess / GIB)
    print(f"holding {max(held_gib):.1f} GiB a GPU, which leaves {free_gib:g} GiB free")
    signal.pause()


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
