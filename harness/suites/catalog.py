"""The tests that a command's paths and options select, ours and SGLang's."""

from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.errors import InputError, suggest
from harness.core.records import Selection
from harness.core.registration import SMOKE_SUITE
from harness.results.report.listing import describe_launch
from harness.suites.plugin import arguments
from harness.suites.sglang.registration import FileRegistration
from harness.suites.sglang.tree import SglangTree, scan

if TYPE_CHECKING:
    from harness.suites.plugin.embedded import Collected


class Catalog:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        is_smoke = args.moe_suite == SMOKE_SUITE and not args.paths  # which ships with the package
        self.tree = SglangTree(Path.cwd()) if is_smoke else scan(args.paths)

    @property
    def selection(self) -> Selection:
        args, here = self.args, f"{Path.cwd()}/"
        paths = [path.removeprefix(here) for path in args.paths]  # for another machine's checkout
        return Selection(
            paths=paths,
            suite=args.moe_suite,
            variants=args.moe_variant,
            hw=args.hw,
            nightly=args.nightly,
        )

    @cached_property
    def ours(self) -> "Collected | None":
        if not self.tree.has_ours:
            return None
        # pytest takes longer to load than to list theirs
        from harness.suites.plugin.embedded import collect

        return collect(self.pytest_args)

    @property
    def pytest_args(self) -> list[str]:
        return [*arguments.as_pytest_args(self.args), *self.tree.our_args]

    @cached_property
    def theirs(self) -> list[FileRegistration]:
        return list(filter(self.selects, self.tree.registrations))

    @property
    def sglang_files(self) -> Sequence[FileRegistration]:
        """A file runs once, however many of its registrations are selected."""
        by_file: dict[str, FileRegistration] = {}
        for registration in sorted(self.theirs, key=lambda each: each.disabled is not None):
            by_file.setdefault(registration.file, registration)
        return list(by_file.values())

    def entries(self) -> list[dict[str, Any]]:
        """As `list` shows them."""
        runner, ours = self.args.moe_runner, self.ours.listed if self.ours else {}
        return [
            *(
                describe_launch(launch, tests, runner)
                for launch, tests in ours.items()
                if runner in (None, *launch.runners)
            ),
            *(_describe(r) for r in self.theirs if not runner or r.runner_config in (None, runner)),
        ]

    def check_suites(self) -> None:
        """One misspelt name in a list of suites must not quietly shrink the run."""
        names = (self.args.moe_suite or "").split(",")
        if len(names) == 1 or self.args.paths:
            return
        known = {registration.suite for registration in self.tree.registrations}
        known |= self.ours.suites if self.ours else set()
        for name in (name for name in names if name and name not in known):
            raise InputError(f"no test is in the suite {name}; {suggest(name, known)}")

    def why_empty(self) -> str:
        suite, registrations = self.args.moe_suite, self.tree.registrations
        if not registrations:
            return self.ours.why_empty if self.ours else "no registered test was selected"
        if not (in_suite := [r for r in registrations if r.suite == suite]):
            known = {registration.suite for registration in registrations}
            return (
                f"no test is in the suite {suite}; {suggest(suite, known)}"
                if suite
                else "no test was selected"
            )
        forms = sorted({f"--hw {r.backend}{' --nightly' * r.nightly}" for r in in_suite})
        return f"no test was selected; those of {suite} are registered for {' and '.join(forms)}"

    def selects(self, registration: FileRegistration) -> bool:
        args = self.args
        if args.moe_suite and registration.suite not in args.moe_suite.split(","):
            return False
        if args.moe_variant or args.hw not in (None, registration.backend):
            return False
        # As in run_suite.py, where --hw is always given and no --nightly means "not nightly".
        compares_nightly = args.nightly or (args.hw and args.moe_suite)
        return not compares_nightly or registration.nightly == args.nightly


def _describe(registration: FileRegistration) -> dict[str, Any]:
    file, runner = registration.file, registration.runner_config
    own = {key: value for key, value in vars(registration).items() if key != "ignored"}
    return {
        "id": file,
        "variant": None,
        **own,
        "runners": [runner] if runner else [],
        "items": [file],
    }
