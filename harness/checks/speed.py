from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from statistics import fmean, median, stdev
from typing import NoReturn

import pytest

from harness.checks.stopwatch import BatchShape, Speed, send_batch, time_batch
from harness.core.errors import InputError
from harness.core.per_runner import PerRunner
from harness.core.stats import MIN_PAST_RUNS, usual_range
from harness.core.validation import check_count
from harness.serving.live_server import LiveServer
from harness.serving.server import Server, live_of

# Each key is judged. Its value is the same measurement inverted, so it is not judged again.
_JUDGED_BY_HISTORY = {"ttft_ms": "input_tps", "output_tps": "itl_ms"}

Limit = PerRunner[float] | None


def throughput(
    server: Server,
    *,
    batch_sizes: Sequence[int] = (1, 8, 16),
    input_len: int | None = None,
    output_len: int | None = None,
    repeats: int = 3,
    min_output_tps: Limit = None,
    min_input_tps: Limit = None,
    max_ttft_ms: Limit = None,
    max_itl_ms: Limit = None,
) -> dict[int, Speed]:
    """Each batch size is as fast as on this machine before. A limit applies to the largest."""
    __tracebackhide__ = True
    live = live_of(server)
    shapes = _shapes(server, batch_sizes, input_len, output_len)
    check_count("repeats", repeats)
    given = {"output_tps": min_output_tps, "input_tps": min_input_tps}
    limits = _limits(live, given | {"ttft_ms": max_ttft_ms, "itl_ms": max_itl_ms})
    if server.mode == "rehearsal":
        _rehearse(live, [shape.batch_size for shape in shapes])
    if server.mode == "solo":
        pytest.skip("throughput needs true weights and peers; solo mode times its own steps")
    speeds, faults, check_results = {}, [], live.check_results
    for shape in shapes:
        time_batch(live, shape)  # the first of a shape compiles kernels
        prefills, decodes = zip(*(time_batch(live, shape) for _ in range(repeats)), strict=True)
        speed = speeds[shape.batch_size] = Speed.of(shape, median(prefills), median(decodes))
        values = {name: round(value, 3) for name, value in asdict(speed).items()}
        check_results.metrics |= {f"{name}.{shape.label}": value for name, value in values.items()}
        is_largest = shape == shapes[-1]
        bounds = list(_bounds(live, shape, limits if is_largest else {}))
        for name, bound, source in bounds:
            if _is_too_slow(name, values[name], bound):
                found = f"{name} at batch size {shape.batch_size} is {values[name]:.5g}"
                faults.append(f"too slow: {found}, past {bound:.5g} ({source})")
        figures = ", ".join(f"{name} {value:.5g}" for name, value in values.items())
        if not bounds:
            figures += (
                f"; not judged: no limit, and under {MIN_PAST_RUNS} passing runs on this machine"
            )
        check_results.notes.append(f"{shape.label}: {figures}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    return speeds


def _is_too_slow(name: str, value: float, bound: float) -> bool:
    if name.endswith("_ms"):
        return value > bound
    return value < bound


def _rehearse(server: LiveServer, batch_sizes: Sequence[int]) -> NoReturn:
    """Few tokens, since a step takes up to a second when eight ranks share a GPU."""
    for size in batch_sizes:
        send_batch(server, BatchShape(size, input_len=128, output_len=3))
    sizes = ", ".join(map(str, batch_sizes))
    pytest.skip(f"batches of {sizes} were served, but a rehearsal's speed means nothing")


def _bounds(
    server: LiveServer, shape: BatchShape, limits: Mapping[str, float]
) -> Iterator[tuple[str, float, str]]:
    yield from ((name, limit, "the test's limit") for name, limit in limits.items())
    for name, twin in _JUDGED_BY_HISTORY.items():
        past, runs = _baseline(server, f"{name}.{shape.label}")
        if len(past) >= MIN_PAST_RUNS and not limits.keys() & {name, twin}:
            low, high = usual_range(past)
            source = f"{runs} had {fmean(past):.5g} ± {stdev(past):.2g}"
            yield name, high if name.endswith("_ms") else low, source


def _baseline(server: LiveServer, metric: str) -> tuple[list[float], str]:
    """A runner's machines differ in speed by far more than one machine's runs do."""
    past_values = server.check_results.past_values
    own = past_values(metric, machine=server.attempt.machine)
    if len(own) >= MIN_PAST_RUNS:
        return own, f"the last {len(own)} passing runs"
    of_each = past_values(metric, one_per_machine=True)
    return of_each, f"the last passing runs of {len(of_each)} machines"


def _limits(server: LiveServer, given: Mapping[str, Limit]) -> dict[str, float]:
    limits = {}
    for name, setting in given.items():
        if (limit := server.for_runner_if_any(setting)) is None:
            continue
        if not isinstance(limit, int | float) or not limit > 0:
            raise InputError(f"the limit on {name} must be a positive number, not {limit!r}")
        limits[name] = limit
    return limits


def _shapes(
    server: Server, batch_sizes: Sequence[int], input_len: int | None, output_len: int | None
) -> list[BatchShape]:
    if not isinstance(batch_sizes, Sequence) or not batch_sizes:
        raise InputError(f"batch_sizes must be a list, such as [1, 8], not {batch_sizes!r}")
    usual_input, usual_output = (8192, 512) if server.mode == "real" else (128, 32)
    if input_len is None:
        input_len = usual_input
    if output_len is None:
        output_len = usual_output
    check_count("input_len", input_len)
    check_count("output_len", output_len)
    for size in batch_sizes:
        check_count("a batch size", size)
    return [BatchShape(size, input_len, output_len) for size in sorted(set(batch_sizes))]
