"""Name the cause of a failure from its logs."""

import argparse
import sys
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError
from harness.core.paths import project_root
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="LOG",
        help="files, folders, gzip or zip archives; - or nothing reads standard input",
    )
    arguments.declare(parser.add_argument, "--signatures")
    parser.add_argument(
        "--host", type=Path, metavar="SNAPSHOT", help="default: the host.json beside the log"
    )
    declare_json(parser.add_argument)


def execute(args: argparse.Namespace) -> int:
    from harness.core.attempt_folders import failed_part, role_shown_by
    from harness.core.run_evidence import evidence_of_run
    from harness.diagnose.describe import describe_diagnosis
    from harness.diagnose.diagnosis import diagnose_files, project_signatures
    from harness.diagnose.proposal import adopt_recorded_proposal
    from harness.runtime.doctor.explain import host_notes, notes_from_evidence
    from harness.runtime.doctor.rule import load_rules
    from harness.runtime.doctor.snapshot import read_snapshots

    if (not sys.stdin and "-" in (args.paths or "-")) or (not args.paths and sys.stdin.isatty()):
        raise InputError("name a log, or pipe one in")
    signatures = project_signatures(project_root(), args.moe_signatures)
    named = [each for path in args.paths for each in evidence_of_run(Path(path)) or [path]]
    # The other roles' logs only react to the one that failed.
    paths = [failed_part(Path(path)) if Path(path).is_dir() else path for path in named]
    diagnosis = diagnose_files(paths or ["-"], signatures, needs_text=True).diagnosis
    diagnosis.role = role_shown_by(diagnosis)
    adopt_recorded_proposal(diagnosis)
    if args.host:
        diagnosis.notes += host_notes(
            diagnosis, read_snapshots(args.host), load_rules(project_root())
        )
    elif diagnosis.evidence:
        diagnosis.notes += notes_from_evidence(diagnosis, load_rules(project_root()))
    if args.json:
        print_json(diagnosis)
    else:
        print(describe_diagnosis(diagnosis))
    if diagnosis.category == "none":
        return ExitCode.OK
    return ExitCode.FAILED
