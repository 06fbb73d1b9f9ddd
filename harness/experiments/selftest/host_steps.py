"""The steps that need no model: the doctor, and the moving of tokens between GPUs."""

from harness.core.attempt_folders import EP_FILE, SNAPSHOT_FILE
from harness.core.files import read_record
from harness.ep.describe import describe_failure
from harness.ep.outcome import EpOutcome
from harness.experiments.selftest.commands import Commands
from harness.experiments.selftest.record import Step
from harness.runtime.doctor.describe import describe_findings, headline
from harness.runtime.doctor.judge import judge
from harness.runtime.doctor.snapshot import read_snapshots


def check_host(commands: Commands) -> list[Step]:
    file = commands.folder / SNAPSHOT_FILE
    ending = commands.run("doctor", "doctor", f"--save={file}")
    if not file.exists():
        return [ending.as_failure("doctor")]
    findings = judge(read_snapshots(file), commands.options.host_rules)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        details = "\n".join(describe_findings(errors, has_nodes=False))
        return [Step("doctor", "failed", headline(errors[0], False), details, None, True)]
    warnings = ", ".join(finding.id for finding in findings if finding.severity == "warning")
    if warnings:
        return [Step("doctor", "passed", f"it warns of {warnings}")]
    return [Step("doctor", "passed", "no warning")]


def try_expert_parallel(action: str, commands: Commands) -> list[Step]:
    name = f"ep {action}"
    ending = commands.run(f"ep-{action}", "ep", action, f"--out={commands.folder}")
    if not (file := next((commands.folder / "ep" / action).rglob(EP_FILE), None)):
        return [ending.as_failure(name)]
    outcome = read_record(file, EpOutcome)
    if outcome.outcome != "passed":
        details = describe_failure(outcome)
        return [Step(name, "failed", details.partition("\n")[0], details)]
    summary = f"{outcome.job.backend}, {max(outcome.job.sizes)} ranks"
    if outcome.rates and outcome.rates.judged:
        summary += "; as fast as the profile says"
    elif outcome.rates:
        summary += "; speed not judged"
    return [Step(name, "passed", summary)]
