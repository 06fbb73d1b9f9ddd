"""Score `diagnose` on labelled logs.

Usage: diagnose_cases.py CASES, a file in the format of tests/data/logs/cases.jsonl.
"""

import json
import sys
from pathlib import Path

from common import Targets

from harness.diagnose.describe import describe_diagnosis
from harness.diagnose.diagnosis import diagnose_logs
from harness.diagnose.signature import load_signatures


def main(cases_file: Path) -> None:
    cases = [json.loads(line) for line in cases_file.read_text().splitlines()]
    signatures = load_signatures()
    named = quoted = missed = false_alarms = 0
    for case in cases:
        found = diagnose_logs([("log", iter([case["text"].encode()]))], signatures).diagnosis
        is_named = found.category in case["accept"]
        is_quoted = is_named and (case["quote"] or "") in describe_diagnosis(found)
        named += is_named
        quoted += is_quoted
        missed += not is_named and found.category == "none"
        false_alarms += not is_named and "none" in case["accept"]
        if not is_quoted:
            print(f"{case['name']}: {found.category}, for {' or '.join(case['accept'])}")
    healthy = sum("none" in case["accept"] for case in cases)
    print(f"{len(cases)} logs, {healthy} healthy: {named} named, {quoted} also quoted")
    targets = Targets()
    targets.at_least("named and quoted", 100 * quoted / len(cases), 85, "%")
    targets.at_most("failures called none", missed, 0, "logs")
    targets.at_most("healthy logs called a failure", false_alarms, 0, "logs")
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
