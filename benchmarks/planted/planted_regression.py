"""An SGLang plugin that takes $PLANTED_GIB of the GPU, or adds $PLANTED_MS to each decode step."""

import functools
import os
import time

import torch

RUNNER = "sglang.srt.model_executor.model_runner.ModelRunner"
SAMPLE_CYCLES = 100_000_000

held = []


def allocate(original, *args, **options):
    size = int(float(os.environ["PLANTED_GIB"]) * 2**30)
    held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    return original(*args, **options)


@functools.cache
def cycles_in(ms):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(SAMPLE_CYCLES)  # which raises the clock
    start.record()
    torch.cuda._sleep(SAMPLE_CYCLES)
    end.record()
    end.synchronize()
    return int(ms * SAMPLE_CYCLES / start.elapsed_time(end))


def slow_down(original, runner, forward_batch, *args, **options):
    if forward_batch.forward_mode.is_decode():
        ms = float(os.environ["PLANTED_MS"])
        if runner.device == "cpu":
            time.sleep(ms / 1000)
        else:
            torch.cuda._sleep(cycles_in(ms))
    return original(runner, forward_batch, *args, **options)


def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    if "PLANTED_GIB" in os.environ:
        HookRegistry.register(f"{RUNNER}.init_attention_backends", allocate, HookType.AROUND)
    if "PLANTED_MS" in os.environ:
        HookRegistry.register(f"{RUNNER}.forward", slow_down, HookType.AROUND)
