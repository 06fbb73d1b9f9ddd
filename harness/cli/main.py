"""The `moe-harness` command: parse the arguments, run one command, and report its errors."""

import argparse
import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from harness.cli import (
    audit,
    bisect,
    bot,
    compare,
    diagnose,
    diff,
    doctor,
    ep,
    history,
    init,
    list_tests,
    merge,
    partition,
    plan,
    prefetch,
    prune,
    report,
    repro,
    run,
    selftest,
    tune,
    watch,
)
from harness.core import secrets
from harness.core.errors import ExitCode, HarnessError
from harness.core.screen import filtered_screen

# Each imports what it needs only when it runs, so that --help is quick.
COMMANDS = {
    "init": init,
    "run": run,
    "list": list_tests,
    "partition": partition,
    "prefetch": prefetch,
    "plan": plan,
    "tune": tune,
    "audit": audit,
    "doctor": doctor,
    "selftest": selftest,
    "ep": ep,
    "diagnose": diagnose,
    "watch": watch,
    "repro": repro,
    "merge": merge,
    "history": history,
    "report": report,
    "diff": diff,
    "compare": compare,
    "bisect": bisect,
    "prune": prune,
    "bot": bot,
}

_TAKE_A_FLAG = ("--engine-arg", "--before-arg", "--after-arg", "--pytest-arg", "--allow")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitCode.BAD_INPUT, f"ERROR: {message} (see {self.prog} --help)\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *parsed: object) -> None:
        from importlib.metadata import version

        print(f"moe-harness {version('moe-harness')}")
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="moe-harness", description="Test MoE models against real SGLang servers.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        sub = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_arguments(sub)
        sub.set_defaults(execute=command.execute)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    words: list[str] = []
    ours = argv.index("--") if "--" in argv else len(argv)
    for word in argv[:ours]:
        # argparse would read the value in `--engine-arg --enable-metrics` as an option of ours.
        if words and words[-1] in _TAKE_A_FLAG:
            words[-1] += f"={word}"
        else:
            words.append(word)
    parser = make_parser()
    args, extra = parser.parse_known_args([*words, *argv[ours:]])
    # Paths may stand on both sides of an option, which argparse cannot express.
    if unknown := [word for word in extra if word.startswith("--") or "paths" not in args]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if extra:
        args.paths += extra
    return args


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # else garbage collection during imports takes a quarter of a short run
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        argv = sys.argv[1:]
    secrets.learn(os.environ)
    secrets.learn_arguments(argv)
    with filtered_screen():
        return _execute(parse(argv))


def _execute(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so cleanup runs
    try:
        return int(args.execute(args))
    except HarnessError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            print(f"ERROR: {error.filename}: {error.strerror}", file=sys.stderr)
            return ExitCode.BAD_INPUT
        traceback.print_exc()  # here, while the screen is still filtered
        return ExitCode.FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
