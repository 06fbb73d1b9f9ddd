"""The real csrc/, compiled by g++, behind the interface of `gpu`."""

import ctypes
import fcntl
import mmap
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from harness.ep.ranks import build
from harness.ep.ranks.device import STREAMS, synchronize

STATE = Path(os.environ["FAKE_STATE"])
SOURCES = Path(os.environ.get("FAKE_CSRC", build.SOURCES))
ENTRY = """
extern "C" void launch_{0}(int blocks, int threads, int64_t* args) {{
  launch({0}, blocks, threads, args);
}}"""


def compiled(shape):
    library = STATE / f"kernels-{shape.hidden}-{shape.experts}-{shape.topk}.so"
    source = build.whole_source(shape) + "".join(map(ENTRY.format, build.kernel_names()))
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-xc++", "-"]
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            argv = ["g++", *flags, f"-I{Path(__file__).parent}", f"-I{SOURCES}", f"-o{library}"]
            subprocess.run(argv, input=source, text=True, check=True)
    return ctypes.CDLL(str(library))


class RankGpu:
    def __init__(self, shape):
        self.library, self.synchronize, self._mapped = compiled(shape), synchronize, {}

    def allocate(self, size_bytes):
        with tempfile.NamedTemporaryFile(dir=STATE, prefix="memory-", delete=False) as file:
            file.truncate(size_bytes)
        return self._mapped[self.open(file.name.encode())][1]

    def export(self, memory):
        return self._mapped[memory.data_ptr()][0]

    def open(self, exported):
        with Path(exported.decode()).open("r+b") as file:
            memory = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
        self._mapped[memory.data_ptr()] = exported, memory
        return memory.data_ptr()

    def close(self, address):
        del self._mapped[address]

    def free(self, memory):
        Path(self._mapped.pop(memory.data_ptr())[0].decode()).unlink()


class Stream:
    """A thread. torch is not asynchronous here, so it first waits for the kernels."""

    def __init__(self, gpu):
        self._library, self._thread = gpu.library, ThreadPoolExecutor(1)
        STREAMS.append(self)

    def synchronize(self):
        self._thread.submit(int).result()

    @contextmanager
    def current(self):
        self.synchronize()
        yield

    def launcher(self, kernel, blocks, threads, *args):
        values = [arg.data_ptr() if isinstance(arg, torch.Tensor) else arg or 0 for arg in args]
        launch = getattr(self._library, f"launch_{kernel}")
        packed = (ctypes.c_int64 * len(values))(*values)
        return partial(self._thread.submit, launch, blocks, threads, packed)

    def graph_of(self, steps):
        return lambda: [step() for step in steps]
