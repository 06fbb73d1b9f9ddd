"""All that the kernels need of the CUDA driver."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from cuda.bindings import driver

from harness.ep.job import EpShape
from harness.ep.ranks.build import cubin_for, kernel_names

OLDEST_CAPABILITY = (8, 9)  # the first with FP8


def _call(function: Any, *args: object) -> Any:
    code, *results = function(*args)
    if code:
        reason = driver.cuGetErrorString(code)[1] or b"unknown error"
        raise RuntimeError(f"CUDA error: {reason.decode()} (in {function.__name__})")
    return results[0] if results else None


class RankGpu:
    """The GPU that torch has made current."""

    def __init__(self, shape: EpShape) -> None:
        if (capability := torch.cuda.get_device_capability()) < OLDEST_CAPABILITY:
            raise RuntimeError("the kernels need compute capability 8.9; try --backend torch")
        module = _call(driver.cuModuleLoadData, cubin_for("sm_{}{}".format(*capability), shape))
        # All now: loading one later can wait for the GPU, where a kernel may be waiting for us.
        self.kernels = {
            name: _call(driver.cuModuleGetFunction, module, name.encode())
            for name in kernel_names()
        }

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def allocate(self, size_bytes: int) -> torch.Tensor:
        """Not through torch, whose blocks are parts of larger ones."""
        address = int(_call(driver.cuMemAlloc, size_bytes))
        array = {"shape": (size_bytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=array), device="cuda")

    def free(self, memory: torch.Tensor) -> None:
        _call(driver.cuMemFree, memory.data_ptr())

    def export(self, memory: torch.Tensor) -> bytes:
        handle = _call(driver.cuIpcGetMemHandle, memory.data_ptr())
        return ctypes.string_at(handle.getPtr(), driver.CU_IPC_HANDLE_SIZE)

    def open(self, exported: bytes) -> int:
        handle = driver.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), exported, len(exported))
        flags = driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
        return int(_call(driver.cuIpcOpenMemHandle, handle, int(flags)))

    def close(self, address: int) -> None:
        _call(driver.cuIpcCloseMemHandle, address)


class Stream:
    def __init__(self, gpu: RankGpu) -> None:
        self._gpu, self._stream = gpu, torch.cuda.Stream()
        self._handle = driver.CUstream(self._stream.cuda_stream)

    def current(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = torch.cuda.stream(self._stream)
        return context

    def launcher(
        self, kernel: str, blocks: int, threads: int, *args: torch.Tensor | int | None
    ) -> Callable[[], None]:
        if not blocks:
            return lambda: None
        values = tuple(a.data_ptr() if isinstance(a, torch.Tensor) else a or 0 for a in args)
        types = tuple(ctypes.c_int if isinstance(a, int) else ctypes.c_void_p for a in args)
        launch = (self._gpu.kernels[kernel], blocks, 1, 1, threads, 1, 1, 0, self._handle)
        return partial(_call, driver.cuLaunchKernel, *launch, (values, types), 0)

    def graph_of(self, steps: list[Callable[[], None]]) -> Callable[[], None]:
        # The strictest mode, in which a synchronisation with the host is an error.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        _call(driver.cuStreamBeginCapture, self._handle, mode)
        for step in steps:
            step()
        graph = _call(driver.cuGraphInstantiate, _call(driver.cuStreamEndCapture, self._handle), 0)
        _call(driver.cuGraphUpload, graph, self._handle)
        return partial(_call, driver.cuGraphLaunch, graph, self._handle)
