"""Whether each SGLang release's own parser accepts the commands that the harness writes for it.

Fetches each release into a scratch folder and imports it in the CPU engine's Python. Covers
every registered test, real and rehearsed. Also names the flags that known_flags.txt lacks.
usage: flag_compatibility.py [VERSION...]
"""

import os
import subprocess
import sys
import tempfile

from common import COMMAND, Targets

from harness.engines.flag_names import known_flags
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine, with_shim

RELEASES = [*(f"0.5.{minor}" for minor in range(12, 24)), "1.0.1"]
RUNS = (["--runner=8-gpu-b200"], ["--runner=4-gpu-gb300"], ["--rehearse", "--runner=1-gpu-h100"])
# What the 0.5 releases import and the CPU engine lacks or has too new.
OLD_DEPENDENCIES = ["orjson", "transformers==5.12.1", "tokenizers==0.22.2"]

COUNT_REFUSALS = """
import argparse, shlex, sys
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser(allow_abbrev=False, usage="")
ServerArgs.add_cli_args(parser)
refused = 0
for line in sys.stdin:
    try:
        parser.parse_args(shlex.split(line))
    except SystemExit:
        refused += 1
print(refused, *(flag for flag in parser._option_string_actions if flag != "-h"))
"""


def commands_for(version: str) -> list[str]:
    dry_run = [COMMAND, "run", "--dry-run", f"--engine-version={version}"]
    script = "".join(subprocess.check_output([*dry_run, *run], text=True) for run in RUNS)
    flags = (line.partition("-m sglang.launch_server")[2] for line in script.splitlines())
    return [line.removesuffix("&") for line in flags if line]


def ask_parser(version: str, commands: list[str]) -> tuple[int, set[str]]:
    """How many commands it refuses, and all the flags that it takes."""
    python = cpu_engine_folder() / "bin/python"
    packages = [f"sglang=={version}", *(OLD_DEPENDENCIES if version.startswith("0.") else [])]
    with tempfile.TemporaryDirectory() as folder:
        pip = [python, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([*pip, *packages], check=True, capture_output=True)
        env = os.environ | {"PYTHONPATH": with_shim(folder), "SGLANG_USE_CPU_ENGINE": "1"}
        argv = [python, "-W", "ignore", "-c", COUNT_REFUSALS]
        output = subprocess.check_output(argv, input="\n".join(commands), env=env, text=True)
    refused, *flags = output.splitlines()[-1].split()
    return int(refused), set(flags)


def main() -> None:
    install_cpu_engine(print)
    targets = Targets()
    for version in sys.argv[1:] or RELEASES:
        commands = commands_for(version)
        refused, flags = ask_parser(version, commands)
        targets.at_most(f"SGLang {version}, {len(commands)} commands", refused, 0, "refused")
        targets.equal(f"SGLang {version}, flags that we lack", sorted(flags - known_flags()), [])
    targets.exit()


if __name__ == "__main__":
    main()
