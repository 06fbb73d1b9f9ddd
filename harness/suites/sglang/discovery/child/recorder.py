"""Stand in for the processes and engines that a file starts, and write down what they were."""

import io
import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any, TextIO

from harness.suites.sglang.discovery.child.stubs import Stub
from harness.suites.sglang.in_engine.commands import command_in

# SGLang's helpers set these for their own clients and waits.
INCIDENTAL_VARIABLES = ("OPENAI_", "SGLANG_WAIT_PORT_TIMEOUT")


class TraceRecorder:
    """Each event is written at once, so that a file which is cut short still yields its first."""

    def __init__(self, output: TextIO) -> None:
        self.test = ""  # CLASS in its set-up, CLASS.METHOD in a test, and empty at the top level
        self.variant = self.variant_model = ""
        self.starts = 0
        self.is_serving = False  # it has started a server, and has ended no process since
        self._output, self._base_env = output, dict(os.environ)
        self._read_files: set[str] = set()

    def emit(self, kind: str, **facts: object) -> None:
        self._output.write(json.dumps({"kind": kind, "test": self.test, **facts}) + "\n")
        self._output.flush()

    def note_read(self, path: str) -> None:
        if path not in self._read_files:
            self._read_files.add(path)
            self.emit("read", text=path)

    def note_stop(self, *args: object, **options: object) -> None:
        self.is_serving = False

    def note_signal(self, pid: object, number: object, *others: object) -> None:
        if number == 0:
            self.note_probe()
        else:
            self.note_stop()

    def note_probe(self, *args: object, **options: object) -> Stub:
        """The file asks about a process or a port."""
        if self.starts and not self.is_serving:
            self.emit("probes-stopped-server")
        return Stub()

    def start_engine(self, *args: object, **options: object) -> Stub:
        argv = ["python3", "-m", "sglang.launch_server"]
        if isinstance(server_args := options.pop("server_args", None), Stub):
            options |= server_args.given
        for name, value in options.items():
            if value is None or value is False:
                continue
            argv.append(f"--{name.replace('_', '-')}")
            if isinstance(value, list):
                argv += map(str, value)
            elif value is not True:
                argv.append(str(value))
        self._record(argv, None, is_engine=True)
        return Stub()

    def replace_popen(self) -> None:
        recorder = self

        class Popen(Stub):
            def __init__(self, args: Any, *others: object, **options: Any) -> None:
                super().__init__()
                argv, needs_a_shell = command_in(args, options.get("shell"))
                if "sglang" in " ".join(argv):
                    recorder._record(argv, options.get("env"), needs_a_shell=needs_a_shell)
                is_text = options.get("text") or options.get("universal_newlines")
                self._pipe = io.StringIO if is_text else io.BytesIO
                self.args, self.stdout, self.stderr = args, self._pipe(), self._pipe()
                self._exit_code: int | None = None

            def __class_getitem__(cls, item: object) -> type:
                return cls

            def __enter__(self) -> "Popen":
                self._exit_code = 0  # subprocess.run waits for it
                return self

            def terminate(self, *number: object) -> None:
                recorder.note_stop()

            kill = send_signal = terminate

            def poll(self) -> int | None:
                return self._exit_code

            def wait(self, *args: object, **options: object) -> int:
                return 0

            def communicate(self, *args: object, **options: object) -> tuple[object, object]:
                return self._pipe().read(), self._pipe().read()

        subprocess.Popen = Popen  # type: ignore[misc, assignment]

    def _record(self, argv: list[str], env: Mapping[str, Any] | None, **facts: bool) -> None:
        added = {
            str(name): str(value)
            for name, value in (env or os.environ).items()
            if self._base_env.get(name) != value and not str(name).startswith(INCIDENTAL_VARIABLES)
        }
        self.starts += 1
        self.is_serving |= "--port" in argv
        where = {"variant": self.variant, "variant_model": self.variant_model}
        self.emit("start", argv=argv, env=added, **facts, **where)
