from harness.diagnose.describe import describe_diagnosis
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.snapshot import short_name


def describe_verdict(verdict: Verdict, circumstances: str = "") -> str:
    findings = [f"  {line}" for line in verdict.stacks]
    if verdict.is_hang:
        named = (f"{short_name(s.rank_label, s.pid, s.node)} {s.reason}" for s in verdict.suspects)
        findings.insert(0, "; ".join(named) or "cannot tell which rank is at fault")
    return describe_diagnosis(verdict.diagnosis, circumstances, findings)
