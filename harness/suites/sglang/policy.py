"""What run_suite.py's flags mean."""

from dataclasses import dataclass

from harness.core.records import Diagnosis

_NOISY_CATEGORIES = ("accuracy", "performance", "stall")


@dataclass(frozen=True, kw_only=True)
class FilePolicy:
    timeout_per_file: float = 1200
    timeout_from_est_time: bool = False
    continue_on_error: bool = False
    enable_retry: bool = False
    max_attempts: int = 2
    retry_wait_seconds: float = 60
    retry_timeout_increase: float = 600

    def timeout_s(self, est_time: float) -> float:
        if self.timeout_from_est_time:
            return max(1.5 * est_time, est_time + 1800)
        if self.enable_retry:
            return self.timeout_per_file + self.retry_timeout_increase
        return self.timeout_per_file

    def retries(self, diagnosis: Diagnosis, attempts: int) -> bool:
        """By the diagnosed cause, where SGLang looks for words anywhere in the output."""
        is_assertion = diagnosis.category == "unknown" and "AssertionError" in diagnosis.summary
        may_pass = diagnosis.category in _NOISY_CATEGORIES or diagnosis.retryable or is_assertion
        return self.enable_retry and attempts < self.max_attempts and may_pass
