"""Trace one file. Standard input has the request, and standard output gets a line per event."""

import gc
import json
import os
import random
import sys
import sysconfig
from pathlib import Path

# Python runs without its site-packages, so that the file finds no installed package.
sys.path.append(str(Path(__file__).parents[5]))

from harness.suites.sglang.discovery.child.bytecode import Bytecode
from harness.suites.sglang.discovery.child.clock import Clock
from harness.suites.sglang.discovery.child.driver import Driver
from harness.suites.sglang.discovery.child.machine import answer_as
from harness.suites.sglang.discovery.child.recorder import TraceRecorder
from harness.suites.sglang.discovery.child.sandbox import enter_sandbox
from harness.suites.sglang.discovery.child.stubs import stub_imports
from harness.suites.sglang.discovery.child.threads import take_turns


def main() -> None:
    sys.path.pop()
    sys.dont_write_bytecode = True
    gc.set_threshold(50_000)  # most of its short life goes on imports
    request = json.load(sys.stdin)
    recorder, clock = TraceRecorder(os.fdopen(os.dup(1), "w")), Clock()
    for descriptor in (1, 2):
        os.dup2(os.open(request["output"], os.O_WRONLY | os.O_APPEND), descriptor)
    driver = Driver(recorder, clock)
    answer_as(request["gpus"], request["capability"], recorder, driver.attempt)
    recorder.replace_popen()
    stub_imports(
        request["package"] and Path(request["package"]), Bytecode(Path(request["bytecode"]))
    )
    readable = [*request["readable"], request["bytecode"], sysconfig.get_path("stdlib"), *sys.path]
    enter_sandbox(list(map(Path, readable)), recorder, request["cpu_s"])
    clock.install()
    take_turns()
    random.seed(0)
    driver.run_file(Path(request["file"]))
    driver.finish()


main()
