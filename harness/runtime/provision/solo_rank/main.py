"""Start SGLang with the patches of solo mode.   usage: main.py -m MODULE [ARGUMENT...]

multiprocessing runs this file again in each process that SGLang spawns, which patches those too.
"""

import runpy
import sys
from pathlib import Path

# Only for this import: the harness's other packages must not shadow the engine's.
sys.path.insert(0, str(Path(__file__).parents[4]))

from harness.runtime.provision.solo_rank import patches

del sys.path[0]
patches.install()

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path.cwd())  # as under `python -m`
    module = sys.argv[2]
    del sys.argv[1:3]
    patches.check_modules_exist()
    runpy.run_module(module, run_name="__main__")
