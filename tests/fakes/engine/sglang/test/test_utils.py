import json
import os
import subprocess
import time
from dataclasses import dataclass, field
from urllib.request import urlopen

PORT = os.environ.get("MOE_HARNESS_PORTS", "0-30000").partition("-")[2]
URL = f"http://127.0.0.1:{PORT}"


@dataclass
class ModelLaunchSettings:
    model_path: str
    tp_size: int = 1
    extra_args: list = field(default_factory=list)
    variant: str | None = None


def popen_launch_server(model, url=URL, timeout=60, other_args=(), env=None, **options):
    command = ["python3", "-m", "sglang.launch_server", "--model-path", model]
    command += [*map(str, other_args), "--port", url.rpartition(":")[2]]
    process = subprocess.Popen(command, env={**os.environ, **(env or {})}, **options)
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        try:
            urlopen(f"{url}/health")
            return process
        except OSError:
            time.sleep(0.05)
    raise RuntimeError("Server process exited. Check server logs for errors.")


def generate(text="hello", url=URL):
    body = {"text": [text], "sampling_params": {"max_new_tokens": 2}}
    return json.load(urlopen(f"{url}/generate", json.dumps(body).encode()))
