"""Gives the ranks the CPU's stand-ins for their two modules that need a GPU."""

import importlib.util
import sys
from pathlib import Path

REPLACED = {"harness.ep.ranks.gpu": "cpu_gpu.py", "harness.ep.ranks.device": "cpu_device.py"}


class Finder:
    def find_spec(self, name, path, target=None):
        if name not in REPLACED:
            return None
        return importlib.util.spec_from_file_location(
            name, Path(__file__).with_name(REPLACED[name])
        )


sys.meta_path.insert(0, Finder())
