"""Processes behind the front end, titled as SGLang's are. A request needs every one of them."""

import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import resource_tracker

# It outlives its parent, as SGLang's ranks do.
ECHO = """
import sys, time
for line in sys.stdin:
    print(line, end="", flush=True)
time.sleep(600)
"""


class Ranks:
    def __init__(self, count):
        resource_tracker.ensure_running()  # as it does once SGLang has spawned a process
        titles = [*(f"scheduler_TP{rank}" for rank in range(count)), "detokenizer"]
        self._processes = [_start(f"sglang::{title}") for title in titles]
        self._helper = _start("helper", start_new_session=True)  # as a compile server leaves us
        self._turn = threading.Lock()
        self.step()

    def step(self):
        with self._turn:
            for process in self._processes:
                os.write(process.stdin.fileno(), b"step\n")
                if not process.stdout.readline():
                    threading.Event().wait()  # as a collective waits for a dead peer

    def kill(self):
        """As kill_process_tree does. A rank takes a while to give up its GPU."""
        os.kill(resource_tracker._resource_tracker._pid, signal.SIGKILL)
        for process in reversed(self._processes):
            time.sleep(0.4)
            process.kill()


def _start(title, **options):
    return subprocess.Popen(
        [title, "-S", "-c", ECHO],
        executable=os.path.realpath(sys.executable),
        env=os.environ | {"PYTHONHOME": sys.base_prefix},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        **options,
    )
