"""The changes to torch and SGLang, each made as its module is imported. No file is edited."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from harness.runtime.provision.solo_rank.settings import MirrorError, Settings, report

Patch = Callable[[Any, Settings], None]


def _wrap(owner: Any, names: Sequence[str], wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` around whichever of `names` this release has. It gets the original first."""
    name = next((name for name in names if hasattr(owner, name)), None)
    if not name:
        raise MirrorError(f"this release, which has no {owner.__name__}.{names[0]}")
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))


def _class_in(module: Any, name: str) -> Any:
    if not hasattr(module, name):
        raise MirrorError(f"this release, which has no {module.__name__}.{name}")
    return getattr(module, name)


def _mirror_process_groups(dist: Any, settings: Settings) -> None:
    def init_process_group(original: Any, *args: object, world_size: int, **_: object) -> None:
        from harness.runtime.provision.solo_rank.filler import hold_filler
        from harness.runtime.provision.solo_rank.mirror import start_world

        start_world(original, world_size)
        hold_filler("before the weights", settings.before_weights_gib)
        report("process groups")

    def new_group(original: Any, ranks: object = None, *args: object, **_: object) -> object:
        return original(ranks)  # with the world's back end

    _wrap(dist, ["init_process_group"], init_process_group)
    _wrap(dist, ["new_group"], new_group)
    _wrap(dist, ["monitored_barrier"], lambda *args, **options: None)  # only gloo has it


def _refuse_peer_memory(symmetric_memory: Any, settings: Settings) -> None:
    def rendezvous(*args: object, **options: object) -> None:
        raise MirrorError("symmetric memory")  # it would wait for the peers

    _wrap(symmetric_memory, ["rendezvous"], rendezvous)


def _mirror_nccl(pynccl: Any, settings: Settings) -> None:
    from harness.runtime.provision.solo_rank.mirror import MirrorNccl

    _class_in(pynccl, "PyNcclCommunicator")
    pynccl.PyNcclCommunicator = MirrorNccl


def _mirror_dp_workers(module: Any, settings: Settings) -> None:
    def broadcast_ports(original: Any, self: Any, endpoint: str, nodes: int, ports: Any) -> Any:
        return original(self, endpoint, 0, ports)

    def start(original: Any, self: Any, *args: object, **options: object) -> None:
        original(self, *args, **options)
        # SGLang awaits a reply from every worker, so the only one gets each message that often.
        self.workers[:] = [self.workers[0]] * len(self.workers)
        self.control_message_step = 1
        report("DP controller")

    controller = _class_in(module, "DataParallelController")
    _wrap(controller, ["_broadcast_ports_as_server"], broadcast_ports)
    _wrap(controller, ["__init__"], start)


def _settle_dummy_weights(loader: Any, settings: Settings) -> None:
    def initialize(original: Any, *args: object, **options: object) -> None:
        import torch

        from harness.runtime.provision.solo_rank.filler import hold_filler

        original(*args, **options)
        # FP8 weights are drawn in a float16 copy. Tensors made later would pin its cached block.
        torch.cuda.empty_cache()
        hold_filler("with the weights", settings.with_weights_gib)
        report("dummy weights")

    _wrap(loader, ["initialize_dummy_weights"], initialize)


def _fill_after_pools(module: Any, settings: Settings) -> None:
    def init_attention(original: Any, *args: object, **options: object) -> object:
        from harness.runtime.provision.solo_rank.filler import hold_filler

        # Imported by name, since the harness itself never imports SGLang.
        backend = importlib.import_module("sglang.srt.layers.moe.utils").get_moe_a2a_backend()
        if not backend.is_none():  # it would wait for the peers
            raise MirrorError(f"the all-to-all back end {backend.value}, which SGLang chose itself")
        hold_filler("after the pools", settings.after_pools_gib)
        report("end of the pools")
        return original(*args, **options)

    names = ["init_attention_backends", "init_attention_backend"]
    _wrap(_class_in(module, "ModelRunner"), names, init_attention)


def _give_runners_card_size(utils: Any, settings: Settings) -> None:
    """SGLang takes its default chunk, graphs and fraction from the size of the card."""

    def capacity(original: object) -> int | None:
        report("card size")
        return settings.card_mib

    if settings.card_mib and hasattr(utils, "get_nvgpu_memory_capacity"):
        _wrap(utils, ["get_nvgpu_memory_capacity"], capacity)


_IN_EVERY_RELEASE: dict[str, Patch] = {
    "sglang.srt.distributed.device_communicators.pynccl": _mirror_nccl,
    "sglang.srt.managers.data_parallel_controller": _mirror_dp_workers,
    "sglang.srt.model_loader.loader": _settle_dummy_weights,
    "sglang.srt.model_executor.model_runner": _fill_after_pools,
}
_PATCHES: dict[str, Patch] = _IN_EVERY_RELEASE | {
    "torch.distributed": _mirror_process_groups,
    "torch.distributed._symmetric_memory": _refuse_peer_memory,
    "sglang.srt.utils.common": _give_runners_card_size,
    "sglang.srt.utils.device": _give_runners_card_size,
}


class _PatchOnImport(MetaPathFinder):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not (patch := _PATCHES.get(name)):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

        def load_and_patch(load: Callable[[Any], None], module: Any) -> None:
            load(module)
            patch(module, self._settings)

        if spec:
            _wrap(spec.loader, ["exec_module"], load_and_patch)
        return spec


def install() -> None:
    if early := [name for name in _PATCHES if name in sys.modules]:
        raise MirrorError(f"a Python that imports {early[0]} as it starts")
    sys.meta_path.insert(0, _PatchOnImport(Settings.inherited()))


def check_modules_exist() -> None:
    """Without its patch, a module that has moved could wait for the peers until a time-out."""
    spec = importlib.util.find_spec("sglang")
    if not spec or not spec.origin:
        return  # the import will say so
    for name in _IN_EVERY_RELEASE:
        path = Path(spec.origin).parents[1].joinpath(*name.split("."))
        if not (path.is_dir() or path.with_suffix(".py").is_file()):
            raise MirrorError(f"this release, which has no {name}")
