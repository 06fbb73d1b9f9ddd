"""Run one part of a test file, and hand its servers to the harness.

usage: __main__.py FOLDER FILE [ARGUMENT...]
FOLDER holds the choice of tests, and the socket on which the harness listens.
"""

import json
import runpy
import sys
from pathlib import Path

# Only for these imports: the harness's other packages must not shadow the engine's.
sys.path.insert(0, str(Path(__file__).parents[4]))

from harness.suites.sglang.in_engine.popen import Harness, hand_over_servers
from harness.suites.sglang.in_engine.selection import select_tests

folder, file = map(Path, sys.argv[1:3])
sys.argv = sys.argv[2:]
sys.path[: 1 if getattr(sys.flags, "safe_path", False) else 2] = [str(file.parent)]
if choice := json.loads((folder / "choice.json").read_text()):
    select_tests(choice)
hand_over_servers(Harness(folder))
runpy.run_path(str(file), run_name="__main__")
