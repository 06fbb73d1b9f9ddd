"""When a failed start is tried again."""

import time
from dataclasses import dataclass

from harness.core.progress import ProgressFn
from harness.core.records import Diagnosis

MAX_ATTEMPTS = 3
WAIT_S = 20


@dataclass(frozen=True)
class Retries:
    """None stands for the default."""

    max_attempts: int | None = None
    wait_s: float | None = None

    def wait_for_another(self, diagnosis: Diagnosis | None, attempts: int, say: ProgressFn) -> bool:
        """False unless an attempt is left, and the cause is not in the code under test."""
        if not (diagnosis and diagnosis.retryable):
            return False
        if attempts >= (self.max_attempts or MAX_ATTEMPTS):
            return False
        say(f"{diagnosis.category}: {diagnosis.summary}; trying again")
        if diagnosis.category != "port-in-use":  # the next lease has other ports
            time.sleep(WAIT_S if self.wait_s is None else self.wait_s)
        return True
