"""Test multi-GPU MoE models against real SGLang servers.

PYTEST_DONT_REWRITE: the command imports this package before pytest starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness import checks
    from harness.core.disaggregated import Disaggregated
    from harness.core.errors import ServerError
    from harness.core.model import TINY_MOE, Model
    from harness.core.variant import MTP, Variant
    from harness.ep.expert_parallel import ExpertParallel
    from harness.serving.server import Server
    from harness.suites.plugin.marker import register, register_kernels

__all__ = [
    "MTP",
    "TINY_MOE",
    "Disaggregated",
    "ExpertParallel",
    "Model",
    "Server",
    "ServerError",
    "Variant",
    "checks",
    "register",
    "register_kernels",
]

# Loaded on first use, so that the command starts fast.
_HOMES = {
    "MTP": "core.variant",
    "TINY_MOE": "core.model",
    "Disaggregated": "core.disaggregated",
    "ExpertParallel": "ep.expert_parallel",
    "Model": "core.model",
    "Server": "serving.server",
    "ServerError": "core.errors",
    "Variant": "core.variant",
    "register": "suites.plugin.marker",
    "register_kernels": "suites.plugin.marker",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name == "checks":
        return import_module("harness.checks")
    if name in _HOMES:
        return getattr(import_module(f"harness.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
