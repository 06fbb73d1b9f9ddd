"""The failure to replay, read from an evidence folder or from a log's argument dump."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.core import secrets
from harness.core.attempt_folders import (
    ATTEMPT_FILE,
    ENVIRONMENT_FILE,
    EP_FILE,
    VERSIONS_FILE,
    AttemptFolder,
    RecordedVariables,
    folder_of_launch,
)
from harness.core.disaggregated import ROUTER
from harness.core.errors import InputError
from harness.core.files import near, read_json, read_record
from harness.core.flags import Flags, parse_flags
from harness.core.ids import bisect_solo_command, is_launch_id
from harness.core.model import Model
from harness.core.records import Attempt, Diagnosis, Fraction
from harness.core.run_evidence import evidence_of_run
from harness.core.variant import MTP, Variant
from harness.diagnose.argument_dump import Setting, attention_dp, count, model_at, parse_dump
from harness.diagnose.diagnosis import diagnose_files
from harness.diagnose.signature import Signature
from harness.engines.command import DRAFT_REVISION_FLAG, OWNED_FLAGS, draft_flags
from harness.engines.disaggregation import BOOTSTRAP_PORT_FLAG
from harness.engines.memory.flag_reader import canonical
from harness.engines.server_command import ServerCommand, read_server_command
from harness.ep.outcome import EpOutcome
from harness.experiments.repro.guard import policy
from harness.experiments.repro.hosts import describe_host


@dataclass(frozen=True, kw_only=True)
class Original:
    """All of it is untrusted."""

    diagnosis: Diagnosis
    model: Model
    variant: Variant  # the layout and any draft; MTP's sizes are among the flags
    flags: Flags
    env: dict[str, str] = field(default_factory=dict)
    is_cpu: bool
    is_rehearsal: bool = False
    is_solo: bool = False
    was_serving: bool
    launch_id: str | None = None
    needs_its_file: bool = False  # the harness cannot start such a server by itself
    fraction: Fraction | None = None
    runner: str | None = None
    is_on_cluster: bool = False
    host: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    roles: "dict[str, Original]" = field(default_factory=dict)  # which then hold the flags


def read_original(source: str, signatures: Sequence[Signature], out: Path) -> Original:
    """`source` may also be a launch's id, for its attempts in `out`."""
    path, pattern = Path(source), "attempt-*"
    if is_launch_id(source) and not path.exists():
        path = folder_of_launch(out, source)
        whole, _, role = path.name.rpartition(".")
        if whole and role.isalnum() and not path.exists():  # a role that ran with its peers
            path, pattern = path.with_name(whole), f"attempt-*/{role}"
        if not any(path.glob(pattern)):
            raise InputError(f"{near(out)} holds no attempt of {source}; name its folder, or --out")
    if AttemptFolder(path).has(ATTEMPT_FILE):
        return _from_evidence(path, signatures)
    if AttemptFolder(path).has(EP_FILE):  # not run for the user, since it may name a program
        command = read_record(path / EP_FILE, EpOutcome).command
        raise InputError(f"{path} holds an expert-parallel check, with no server; run: {command}")
    numbered = (p for p in path.glob(pattern) if AttemptFolder(p).has(ATTEMPT_FILE))
    if attempts := sorted(numbered, key=lambda p: (len(str(p)), p)):
        started = [folder for folder in attempts if AttemptFolder(folder).read_attempt().commands]
        originals = [_from_evidence(folder, signatures) for folder in started or attempts]
        failures = [original for original in originals if original.diagnosis.fingerprint]
        if failures:
            return failures[-1]
        return originals[-1]
    if of_run := [folder for folder in evidence_of_run(path) if (folder / ATTEMPT_FILE).is_file()]:
        original = _from_evidence(of_run[0], signatures)
        if len(of_run) > 1:
            original.notes.append(f"this is {near(of_run[0])}; name another attempt to replay that")
        return original
    return _from_log(source, signatures)


def _from_evidence(folder: Path, signatures: Sequence[Signature]) -> Original:
    attempt = AttemptFolder(folder).read_attempt()
    if not attempt.commands:
        raise InputError(f"{folder}: the harness started no server here, so it has none to replay")
    if attempt.roles:
        return _from_roles(folder, attempt, signatures)
    if attempt.role == ROUTER:
        raise InputError(f"a router cannot be replayed alone; name {near(folder.parent)}")
    if attempt.is_solo_regression:
        raise InputError(
            f"{near(folder)} failed only against main's history, which `run --solo --history` "
            f"repeats; to find the commit: {bisect_solo_command(attempt.launch, attempt.runner)}"
        )
    # Solo mode makes its changes again, and needs the flags that it replaced to size its filler.
    argv = attempt.solo.real_command if attempt.solo else attempt.commands[0]
    command = read_server_command(argv) or ServerCommand("", ())
    flags = parse_flags(command.words)
    secrets.learn(flags)  # an earlier release hid fewer
    numbers: dict[str, Setting] = {}
    for name, values in canonical(flags).items():
        is_number = bool(values) and values[0].isdigit()
        numbers[name[2:].replace("-", "_")] = int(values[0]) if is_number else True
    diagnosis = attempt.diagnosis or attempt.test_diagnosis
    env = {}
    if (recorded := folder / ENVIRONMENT_FILE).is_file():
        env = read_record(recorded, RecordedVariables).variables
    has_snapshot = bool(attempt.revision) and not attempt.model.startswith(("/", ".", "~"))
    variant, replayable = _layout(numbers), _replayable(flags)
    if attempt.draft:  # it is found again as the target is, and not by its folder there
        mtp = MTP(draft=Model(attempt.draft, revision=attempt.draft_revision))
        variant = replace(variant, mtp=mtp)
        replayable = {k: v for k, v in replayable.items() if k not in draft_flags(variant)}
    return Original(
        diagnosis=diagnosis or diagnose_files([folder], signatures).diagnosis,
        model=Model(attempt.model, revision=attempt.revision if has_snapshot else None),
        variant=variant,
        flags=replayable,
        env=env,
        is_cpu=flags.get("--device") == ("cpu",),
        is_rehearsal=attempt.mode == "rehearsal",
        is_solo=attempt.mode == "solo",
        was_serving=attempt.startup_s is not None,
        launch_id=attempt.launch,
        needs_its_file=command.role in ("encoder", "router"),
        fraction=attempt.fraction,
        runner=attempt.runner,
        is_on_cluster=bool(attempt.nodes),
        host=describe_host(_optional_json(folder / VERSIONS_FILE)),
    )


def _from_roles(folder: Path, attempt: Attempt, signatures: Sequence[Signature]) -> Original:
    names = [name for name in attempt.roles if name != ROUTER]
    if ROUTER not in attempt.roles or not names:
        raise InputError(f"{near(folder)} ended before all its roles started; name one's folder")
    roles = {name: _from_evidence(folder / name, signatures) for name in names}
    diagnosis = attempt.diagnosis or attempt.test_diagnosis
    return replace(
        roles[names[0]],
        diagnosis=diagnosis or diagnose_files([folder], signatures).diagnosis,
        flags={},
        env={},
        was_serving=attempt.startup_s is not None,
        launch_id=attempt.launch,
        host=describe_host(_optional_json(folder / VERSIONS_FILE)),
        roles=roles,
    )


def _from_log(source: str, signatures: Sequence[Signature]) -> Original:
    reading = diagnose_files([source], signatures)
    dump = parse_dump(reading.launch)
    path, revision = model_at(dump.get("model_path"), dump.get("revision"))
    if not path:
        raise InputError(f"{source}: no `server_args=` line, so the launch is unknown")
    unlisted = [
        name
        for name, value in dump.items()
        if value is True and name.startswith(("enable_", "disable_")) and name not in policy().dump
    ]
    unlisted = [name for name in unlisted if name != "enable_dp_attention"]
    notes = [
        "a log does not say which settings were chosen, so only the usual ones are replayed; "
        "--engine-arg adds others"
    ]
    if unlisted:
        notes.append(f"on in the log, and not replayed: {', '.join(unlisted)}")
    host = {}
    if isinstance(total_gib := reading.diagnosis.facts.get("total_gib"), float):
        host["GPU memory"] = f"{total_gib:.0f} GiB"
    return Original(
        diagnosis=reading.diagnosis,
        model=Model(path, revision=revision),
        variant=_layout(dump),
        flags=_flags_in_dump(dump),
        is_cpu=dump.get("device") == "cpu",
        was_serving=reading.cause is None or reading.cause.was_serving,
        host=host,
        notes=notes,
    )


def _flags_in_dump(dump: Mapping[str, Setting]) -> Flags:
    settings = {name: dump.get(name) for name in policy().dump}
    # The dump shows these after SGLang has worked on them, which it would do again.
    if (chunk := settings["chunked_prefill_size"]) and type(chunk) is int and chunk > 0:
        settings["chunked_prefill_size"] = chunk * attention_dp(dump)
    if settings["speculative_draft_model_path"] == dump["model_path"]:
        settings["speculative_draft_model_path"] = None
    return {
        f"--{name.replace('_', '-')}": () if value is True else (str(value),)
        for name, value in settings.items()
        if value is not None and value is not False and value != policy().dump[name]
    }


def _layout(settings: Mapping[str, Setting]) -> Variant:
    dp, replicas = attention_dp(settings), 1
    if dp == 1:
        replicas = count(settings, "dp_size")
    tp, ep = count(settings, "tp_size"), count(settings, "ep_size")
    return Variant(tp=tp, dp=dp, ep=ep, pp=count(settings, "pp_size"), replicas=replicas)


def _replayable(flags: Flags) -> Flags:
    added = {*OWNED_FLAGS, "--served-model-name", "--device", "--api-key", BOOTSTRAP_PORT_FLAG}
    if flags.get(DRAFT_REVISION_FLAG) == flags.get("--revision"):  # the harness pinned both
        added.add(DRAFT_REVISION_FLAG)
    return {name: values for name, values in flags.items() if name not in added}


def _optional_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    return read_json(path)
