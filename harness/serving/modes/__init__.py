"""How a launch is run: as it is written, as a rehearsal, as one rank alone, or on the CPU."""

from harness.core.records import Mode
from harness.runtime.options import RunOptions
from harness.serving.modes.cpu import CpuMode
from harness.serving.modes.real import RealMode
from harness.serving.modes.rehearsal import RehearsalMode
from harness.serving.modes.serving_mode import ServingMode
from harness.serving.modes.solo import SoloMode

_MODES: dict[Mode, ServingMode] = {
    "real": RealMode(),
    "rehearsal": RehearsalMode(),
    "solo": SoloMode(),
    "cpu": CpuMode(),
}


def serving_mode(options: RunOptions) -> ServingMode:
    return _MODES[options.mode]
