from collections.abc import Sequence

import pytest

from harness.spec.model import Model
from harness.spec.per_runner import PerRunner
from harness.spec.registration import DEFAULT_EST_TIME_S, Registration
from harness.spec.variant import Variant

MARKER = "moe_harness"
NEEDS_REGISTRATION = "`server` needs `pytestmark = register(...)` in the test's file"


def register(
    model: Model,
    *,
    variants: Sequence[Variant] = (Variant(),),
    runners: Sequence[str],
    suite: str,
    est_time: PerRunner[float] = DEFAULT_EST_TIME_S,
    mem_fraction: PerRunner[float] | None = None,
    start_timeout: PerRunner[float] | None = None,
    disabled: str | None = None,
) -> pytest.MarkDecorator:
    """Declare a file's model, variants and runners. Assign the result to `pytestmark`."""
    registration = Registration(
        model, variants, runners, suite, est_time, mem_fraction, start_timeout, disabled
    )
    mark: pytest.MarkDecorator = getattr(pytest.mark, MARKER)
    return mark(registration)
