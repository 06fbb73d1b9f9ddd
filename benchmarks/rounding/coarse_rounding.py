"""An SGLang plugin that rounds the input of each linear layer as FP8 or NVFP4 kernels do.

The CPU engine has neither kind of kernel. Their weights are rounded once, and alike in every
layout, so it is the rounding of activations that sets two layouts apart.
"""

import os

import torch

# The router has fewer outputs than this, and quantised checkpoints leave it alone.
LEAST_OUTPUTS = 128


def to_fp8(values):
    """E4M3, with one scale for 128 values."""
    blocks = values.float().unflatten(-1, (-1, 128))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return ((blocks / scales).to(torch.float8_e4m3fn).float() * scales).flatten(-2)


def to_nvfp4(values):
    """E2M1, with one scale for 16 values."""
    blocks = values.float().unflatten(-1, (-1, 16))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 6
    scaled = blocks / scales
    steps = torch.where(scaled.abs() < 2, 0.5, torch.where(scaled.abs() < 4, 1.0, 2.0))
    return ((scaled / steps).round() * steps * scales).flatten(-2)


def register():
    rounded, linear = (
        {"fp8": to_fp8, "nvfp4": to_nvfp4}[os.environ["ROUNDING"]],
        torch.nn.functional.linear,
    )

    def coarse_linear(values, weight, bias=None):
        if len(weight) >= LEAST_OUTPUTS:
            values = rounded(values).to(values.dtype)
        return linear(values, weight, bias)

    torch.nn.functional.linear = coarse_linear
    print(f"rounding activations to {os.environ['ROUNDING']}", flush=True)
