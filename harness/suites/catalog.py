"""The tests that a command's paths and options select: pytest's and SGLang's own."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.errors import InputError, suggest
from harness.core.records import Selection
from harness.core.registration import SMOKE_SUITE, Launch
from harness.core.runner import Runner, load_runners
from harness.results.report.listing import describe_launch
from harness.suites.plugin import arguments
from harness.suites.sglang.registration import FileRegistration
from harness.suites.sglang.tree import SglangTree, scan

if TYPE_CHECKING:
    from harness.runtime.options import RunOptions
    from harness.suites.plugin.embedded import Collected
    from harness.suites.sglang.discovery.findings import FileFindings
    from harness.suites.sglang.parts import FilePart


class Catalog:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        # For a file that is registered for several runners.
        self.preferred_runner: str | None = args.moe_runner
        if args.moe_suite == SMOKE_SUITE and not args.paths:  # it ships with the package
            self.tree = SglangTree(Path.cwd())
        else:
            self.tree = scan(args.paths)

    def leave_out(self, files: Iterable[str]) -> None:
        """For `audit`, which reports a broken file where any other command stops at it."""
        for file in files:
            del self.tree.sources[file]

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
    def collected(self) -> "Collected | None":
        """What pytest finds, or None if all of the files are SGLang's own."""
        if not self.tree.has_pytest_files:
            return None
        # Imported late, since loading pytest takes longer than listing SGLang's files.
        from harness.suites.plugin.embedded import collect

        return collect(self.pytest_args)

    @property
    def pytest_args(self) -> list[str]:
        return [*arguments.as_pytest_args(self.args), *self.tree.pytest_args]

    @cached_property
    def runners(self) -> Mapping[str, Runner]:
        if self.collected:
            return self.collected.context.runners
        return load_runners(self.tree.root)

    @cached_property
    def options(self) -> "RunOptions":
        if self.collected:
            return self.collected.context.options
        from harness.suites.plugin.choices import options_in

        return options_in(self.tree.root, self.args)

    @cached_property
    def sglang_registrations(self) -> list[FileRegistration]:
        return list(filter(self.selects, self.tree.registrations))

    @property
    def sglang_files(self) -> Sequence[FileRegistration]:
        """A file runs once, however many of its registrations are selected."""
        by_file: dict[str, FileRegistration] = {}
        for each in sorted(self.sglang_registrations, key=lambda each: each.disabled is not None):
            first = by_file.setdefault(each.file, each)
            is_for_here = first.runner_config != each.runner_config == self.preferred_runner
            if self.preferred_runner and is_for_here and each.disabled is None:
                by_file[each.file] = each
        return list(by_file.values())

    @cached_property
    def findings(self) -> Mapping[str, "FileFindings"]:
        """Of each selected file that is enabled. This runs the files, against stand-ins."""
        if not (files := [file.file for file in self.sglang_files if file.disabled is None]):
            return {}
        from harness.suites.sglang.discovery.discoverer import discover
        from harness.suites.sglang.discovery.library import installed_sglang

        runners, python = self.runners, getattr(self.args, "moe_engine_python", None)
        find_installed = partial(installed_sglang, python, self.args.moe_runner, runners)
        return discover(self.tree, files, runners, find_installed)

    @cached_property
    def sglang_parts(self) -> list["FilePart"]:
        from harness.suites.sglang.parts import FilePart, select_parts

        parts, variants = [], self.args.moe_variant or []
        for file in self.sglang_files:
            if file.disabled is None:
                selectors = self.tree.selectors.get(file.file, [])
                parts += select_parts(file, self.findings[file.file], selectors, variants)
            elif not variants:
                parts.append(FilePart(file))
        return parts

    @property
    def launch_units(self) -> Mapping[Launch, list[str]]:
        """The ids of each collected launch's tests."""
        if not self.collected:
            return {}
        return self.collected.units

    def entries(self) -> list[dict[str, Any]]:
        """As `list` shows them."""
        runner, entries = self.args.moe_runner, []
        if self.collected:
            for launch, tests in self.collected.listed.items():
                if runner in (None, *launch.runners):
                    entries.append(describe_launch(launch, tests, runner, self._chosen_suites))
        # Only discovery knows the variants of SGLang's files.
        for registration in [] if self.args.moe_variant else self.sglang_registrations:
            if not runner or registration.runner_config in (None, runner):
                entries.append(_describe(registration))
        return entries

    @property
    def _chosen_suites(self) -> list[str]:
        return [name for name in (self.args.moe_suite or "").split(",") if name]

    @property
    def names_no_suite_of_pytest(self) -> bool:
        """Then pytest cannot say why nothing was selected, as it knows none of SGLang's suites."""
        if not (self._chosen_suites and self.tree.registrations and self.collected):
            return False
        return not any(name in self.collected.suites for name in self._chosen_suites)

    def _unknown_suite(self) -> str | None:
        """What to say of the first name in `--suite` that no file has."""
        known = {registration.suite for registration in self.tree.registrations}
        if self.collected:
            known |= self.collected.suites
        for name in self._chosen_suites:
            if name not in known:
                return f"no test is in the suite {name}; {suggest(name, known)}"
        return None

    def check_suites(self) -> None:
        """One misspelt name in a list of suites must not quietly shrink the run."""
        if "," not in (self.args.moe_suite or "") or self.args.paths:
            return
        if problem := self._unknown_suite():
            raise InputError(problem)

    def why_empty(self) -> str:
        suite, registrations = self.args.moe_suite, self.tree.registrations
        if not registrations:
            if self.collected:
                return self.collected.why_empty
            return "no registered test was selected"
        if self.args.moe_variant and self.sglang_registrations:
            variants = " or ".join(self.args.moe_variant)
            if "findings" not in vars(self):
                return f"to look for the variant {variants} in SGLang's files, add --launches"
            return f"no test has the variant {variants}; see `list --launches`"
        runner, labels = self.args.moe_runner, {r.runner_config for r in self.sglang_registrations}
        if runner and labels and runner not in labels:
            return f"no test is for the runner {runner}; {suggest(runner, filter(None, labels))}"
        if not (in_suite := [r for r in registrations if r.suite in self._chosen_suites]):
            return self._unknown_suite() or "no test was selected"
        forms = sorted(set(map(_flags_that_select, in_suite)))
        return f"no test was selected; those of {suite} are registered for {' and '.join(forms)}"

    def selects(self, registration: FileRegistration) -> bool:
        args = self.args
        if args.moe_suite and registration.suite not in args.moe_suite.split(","):
            return False
        if args.hw not in (None, registration.backend):
            return False
        # As in run_suite.py, where --hw is always given and no --nightly means "not nightly".
        compares_nightly = args.nightly or (args.hw and args.moe_suite)
        return not compares_nightly or registration.nightly == args.nightly


def _flags_that_select(registration: FileRegistration) -> str:
    flags = f"--hw {registration.backend}"
    if registration.nightly:
        flags += " --nightly"
    return flags


def _describe(registration: FileRegistration) -> dict[str, Any]:
    file, runner = registration.file, registration.runner_config
    own = {key: value for key, value in vars(registration).items() if key != "ignored"}
    return {
        "id": file,
        "variant": None,
        **own,
        "suites": [registration.suite],  # the file has an entry for each of its registrations
        "runners": [runner] if runner else [],
        "items": [file],
    }
