"""What the stand-ins answer when a file asks about its machine."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.suites.sglang.discovery.child.recorder import TraceRecorder
from harness.suites.sglang.discovery.child.stubs import ANSWERS, Stub


def answer_as(
    gpus: int, capability: int, recorder: TraceRecorder, attempt: Callable[..., bool]
) -> None:
    """`capability` is as in sm_90. `attempt` calls a function, and survives its failure."""

    def spawn(
        target: Callable[..., object], args: Sequence[object] = (), nprocs: int = 1, **others: Any
    ) -> Stub:
        for rank in range(nprocs):
            attempt(target, rank, *args)
        return Stub()

    def process(
        target: Callable[..., object],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        **others: Any,
    ) -> Stub:
        attempt(target, *args, **(kwargs or {}))
        return Stub()

    def request(*args: object, **options: object) -> Stub:
        if args and str(args[0]).startswith("http"):
            recorder.note_probe()
        return Stub()

    def is_set(name: str, default: str = "") -> bool:
        return os.environ.get(name, default).lower() in ("1", "true")

    ANSWERS.update(
        {
            "Engine|Runtime": recorder.start_engine,
            "launch_server": lambda server_args: recorder.start_engine(server_args=server_args),
            "kill_process_tree": recorder.note_stop,
            "pid_exists|is_running|connect|connect_ex|create_connection": recorder.note_probe,
            "get|post|urlopen": request,
            "spawn": spawn,
            "Process": process,
            "retry": lambda step, *args, **options: step(),
            "get_bool_env_var": is_set,
            "get_(free|open)_port": 30000,
            "find_local_repo_dir": None,
            "snapshot_download": lambda repo_id, *args, **options: repo_id,
            "get_device": "cuda" if gpus else "cpu",
            "(get_)?device_count": gpus,
            "is_cuda": bool(gpus),
            "is_cpu": not gpus,
            "_?is_(hip|npu|xpu|musa|mps|gfx.*|alive)": False,
            "get_device_sm": capability,
            "get_device_capability": divmod(capability, 10),
            "is_sm90.*|is_hopper.*": capability == 90,
            "is_blackwell.*|is_sm100.*": capability // 10 == 10,
            "is_sm120.*": capability == 120,
        }
    )
