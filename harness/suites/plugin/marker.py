"""`register` and `register_kernels`. The plugin loads in full once a test file imports this."""

from collections.abc import Sequence

import pytest

from harness.core.disaggregated import AnyVariant
from harness.core.model import NO_MODEL, Model
from harness.core.per_runner import PerRunner
from harness.core.registration import DEFAULT_EST_TIME_S, Registration
from harness.core.variant import Variant
from harness.suites.plugin import MARKER

KERNELS_EST_TIME_S = 120
NEEDS_KERNELS = "`ep` needs `pytestmark = register_kernels(...)` in the test's file"
NEEDS_REGISTRATION = "`server` needs `pytestmark = register(...)` in the test's file"


def register(
    model: Model,
    *,
    variants: Sequence[AnyVariant] = (Variant(),),
    runners: Sequence[str],
    suite: str | Sequence[str],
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


def register_kernels(
    *,
    runners: Sequence[str],
    suite: str | Sequence[str],
    est_time: PerRunner[float] = KERNELS_EST_TIME_S,
    disabled: str | None = None,
) -> pytest.MarkDecorator:
    """As `register`, for a file whose tests take `ep` and need no model."""
    return register(
        Model(NO_MODEL),
        variants=[Variant(name="EP")],
        runners=runners,
        suite=suite,
        est_time=est_time,
        disabled=disabled,
    )
