"""Find the launches of many files, side by side."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.suites.sglang.discovery.candidates import Candidates
from harness.suites.sglang.discovery.child.bytecode import Bytecode
from harness.suites.sglang.discovery.findings import FileFindings
from harness.suites.sglang.discovery.machines import Machine, MachineFinder
from harness.suites.sglang.discovery.splitting import split
from harness.suites.sglang.discovery.trace import TIME_LIMIT_S, Trace, Tracer
from harness.suites.sglang.environment import ci_variables
from harness.suites.sglang.registration import FileRegistration, read_registrations
from harness.suites.sglang.tree import SglangTree

BACKENDS = ("cuda", "cpu")
MAX_WORKERS = 16
NAMES_NO_SERVER = "it names nothing that starts a server"
STARTED_NO_SERVER = "it ran against the stand-ins, and started no server"
FOR_ANOTHER_BACKEND = "it is not enabled for CUDA or the CPU, and the stand-ins are only for those"
_NO_LIBRARY = "it imports sglang.test, and no SGLang is here; name one with --engine-python"


def discover(
    tree: SglangTree,
    files: Iterable[str],
    runners: Mapping[str, Runner],
    find_installed: Callable[[], Path | None],
) -> dict[str, FileFindings]:
    """`find_installed` gives the folder of an SGLang, for a tree that has none of its own."""
    sources = {file: tree.sources[file] for file in files}
    package: Path | None = tree.root / "python/sglang"
    if not (tree.root / "python/sglang/test").is_dir():
        needs_library = any(b"sglang.test" in source for source in sources.values())
        package = find_installed() if needs_library else None
    candidates, finder = Candidates(package), MachineFinder(tree.root, runners)
    found, wanted = {}, {}
    for file, source in sources.items():
        if not package and b"sglang.test" in source:
            found[file] = FileFindings(why_none=_NO_LIBRARY)
        elif not candidates.may_start_a_server(source, tree.root / file):
            found[file] = FileFindings(why_none=NAMES_NO_SERVER)
        elif machines := _machines_of(file, source, finder):
            wanted[file] = machines
        else:
            found[file] = FileFindings(why_none=FOR_ANOTHER_BACKEND)
    if wanted:
        with TemporaryDirectory(prefix="moe-harness-", ignore_cleanup_errors=True) as folder:
            found |= _trace_all(Tracer(tree.root, package, Bytecode(Path(folder))), wanted)
    return {file: found[file] for file in sources}


def _machines_of(
    file: str, source: bytes, finder: MachineFinder
) -> list[tuple[Machine, FileRegistration]]:
    """Of all its registrations, so that its ids do not depend on which suite was chosen."""
    try:
        registrations = read_registrations(source, file)
    except InputError:  # whoever selects the file reports this
        return []
    machines: dict[str, tuple[Machine, FileRegistration]] = {}
    for each in registrations:
        if each.backend in BACKENDS and each.disabled is None:
            for machine in finder.machines_of(each):
                known, first = machines.get(machine.name, (machine, each))
                lines = (*known.registered_at, each.line)
                machines[machine.name] = replace(known, registered_at=lines), first
    return list(machines.values())


def _trace_all(
    tracer: Tracer, wanted: Mapping[str, Sequence[tuple[Machine, FileRegistration]]]
) -> dict[str, FileFindings]:
    def find(file: str) -> FileFindings:
        traces = []
        for machine, registration in wanted[file]:
            gpu_name = machine.runner.gpu_name if machine.runner else ""
            env = ci_variables(registration, machine.name, gpu_name)
            traces.append((machine, tracer.trace(file, machine, env)))
        if parts := split(file, traces):
            names = dict.fromkeys(name for _, trace in traces for name in trace.digests)
            return FileFindings(parts, files_read=list(map(tracer.path_of, names)))
        return FileFindings(why_none=_why_none(traces[0][1]))

    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_WORKERS))
    try:
        return dict(zip(wanted, pool.map(find, wanted), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _why_none(trace: Trace) -> str:
    if not trace.is_complete:
        return f"it ended its own process, or had started no server after {TIME_LIMIT_S} s"
    for kind, verb in (("error", "failed against the stand-ins"), ("skip", "was skipped")):
        if event := next((each for each in trace.events if each.kind == kind), None):
            return f"{event.test or 'its top level'} {verb}: {' '.join(event.text.split())}"
    return STARTED_NO_SERVER
