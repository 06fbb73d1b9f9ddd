"""What `git bisect run` calls at each commit."""

import os
import sys
from pathlib import Path

import msgspec

from harness.core.errors import HarnessError
from harness.core.outputs import encode_json
from harness.experiments.bisect.checkout import Checkout
from harness.experiments.bisect.trial import JOB_VARIABLE, BisectJob, observe
from harness.experiments.bisect.verdict import Target

VERDICT_PREFIX, ERROR_PREFIX = "verdict: ", "ERROR: "
_EXIT_CODES = {"good": 0, "bad": 1, "skip": 125}
_ABORT = 255


def main() -> int:
    job, target = msgspec.json.decode(os.environ.pop(JOB_VARIABLE), type=tuple[BisectJob, Target])
    checkout = Checkout(Path(job.repo))
    commit = checkout.commit("HEAD")
    verdict = target.judge(commit, observe(job, commit))
    checkout.undo_changes(job.good, job.bad, job.displaced)
    print(VERDICT_PREFIX + encode_json(verdict).decode())
    return _EXIT_CODES[verdict.verdict]


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:  # Python's own exit code, 1, would call the commit bad
        if isinstance(error, HarnessError):
            print(f"{ERROR_PREFIX}{error}")
        else:
            print(f"{ERROR_PREFIX}{error!r}")
        sys.exit(_ABORT)
