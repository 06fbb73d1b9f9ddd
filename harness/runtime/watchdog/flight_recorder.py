"""PyTorch's record of each rank's recent NCCL collectives."""

import os
import pickle
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

DUMP_TIMEOUT_S = 4


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("a dump holds only plain data")


@dataclass(frozen=True)
class FlightRecorder:
    folder: Path

    def env(self, on_request: bool = True) -> dict[str, str]:
        """Leave `on_request` off if ranks share numbers: they would race to make one pipe."""
        dumps = str(self.folder / "nccl_trace_rank_")
        env = {
            **dict.fromkeys(("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"), "2000"),
            **dict.fromkeys(("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"), dumps),
            "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
        }
        if on_request and self._can_hold_pipes():
            env["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] = str(self.folder / ".nccl_")
        return {name: value for name, value in env.items() if name not in os.environ}

    def request_dumps(self) -> int:
        """Returns how many ranks were listening."""
        count = 0
        for pipe in self.folder.glob(".nccl_*.pipe"):
            with suppress(OSError):
                fd = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
                count += os.write(fd, b"1")
                os.close(fd)
        return count

    def collectives(self, expected: int = 0) -> dict[str, dict[int, int]]:
        """How many each rank has begun, by process group. Waits a little for `expected` dumps."""
        deadline = time.monotonic() + DUMP_TIMEOUT_S
        while len(dumps := self._read_dumps()) < expected and time.monotonic() < deadline:
            time.sleep(0.1)
        groups: dict[str, dict[int, int]] = defaultdict(dict)
        for rank, counts in dumps.items():
            for group, count in counts.items():
                groups[group][rank] = count
        return groups

    def dumps(self) -> list[Path]:
        return list(self.folder.glob("nccl_trace_rank_*"))

    def remove_pipes(self) -> None:
        """Tools that archive the evidence would block on them."""
        for pipe in self.folder.glob(".nccl_*.pipe"):
            pipe.unlink(missing_ok=True)

    def _can_hold_pipes(self) -> bool:
        """PyTorch aborts if the file system refuses one."""
        with suppress(OSError):
            os.mkfifo(trial := self.folder / ".nccl_trial.pipe")
            trial.unlink()
            return True
        return False

    def _read_dumps(self) -> dict[int, dict[str, int]]:
        dumps = {}
        for path in self.dumps():
            # Half-written, or in a layout that we do not know.
            with suppress(Exception), path.open("rb") as file:
                entries = [e for e in _DataOnly(file).load()["entries"] if not e.get("is_p2p")]
                counts = {e["process_group"][0]: e["collective_seq_id"] for e in entries}
                dumps[int(path.name.rpartition("_")[2])] = counts
        return dumps
