"""The selected servers of SGLang's files, as launches for `tune` and `prefetch`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from harness.core.errors import InputError
from harness.core.registration import Launch
from harness.engines.command import DRAFT_MODEL_FLAGS
from harness.suites.catalog import Catalog
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.discovery.trace import SCRATCH, UNKNOWN
from harness.suites.sglang.launches import fraction_lines, launch_on, why_not_alone
from harness.suites.sglang.parts import FilePart


def launches_to_tune(catalog: Catalog) -> tuple[list[Launch], list[str]]:
    """Those that can be tuned here, and why the others cannot."""
    launches, skipped = [], []
    for part in catalog.sglang_parts:
        if not part.part and part.findings.why_none and catalog.args.paths:
            skipped.append(f"{part.file} is skipped: {part.findings.why_none}")
        for server in part.servers:
            try:
                launches.append(_to_tune(server, part, catalog))
            except InputError as error:
                skipped.append(f"{server.id} is skipped: {error}")
    return launches, skipped


def launches_to_prefetch(catalog: Catalog) -> Iterator[Launch]:
    """Without the models and drafts that a test makes as it runs."""
    for part in catalog.sglang_parts:
        for server in part.servers:
            if catalog.args.moe_runner and not server.is_for(catalog.args.moe_runner):
                continue
            with suppress(InputError):  # a router
                launch = launch_on(catalog.options.runner, server, part.registration)
                if not _is_named(server.command.value(*DRAFT_MODEL_FLAGS) or ""):
                    launch = replace(launch, variant=replace(launch.server_variant, args=()))
                if _is_named(launch.model.id):
                    yield launch


def _to_tune(server: FoundServer, part: FilePart, catalog: Catalog) -> Launch:
    runner = catalog.options.runner
    if not server.is_for(runner.name) and part.file not in catalog.tree.selectors:
        raise InputError(f"needs {' or '.join(server.runners)}, and this is {runner.name}")
    if server.why_out_of_reach:
        raise InputError(f"it is {server.why_out_of_reach}, which no lock would reach")
    if reason := why_not_alone(server):
        raise InputError(reason)
    lines = fraction_lines(server, catalog.tree.root / part.file, part.findings.files_read)
    return replace(launch_on(runner, server, part.registration), fraction_lines=lines)


def _is_named(model: str) -> bool:
    return SCRATCH not in model and UNKNOWN not in model
