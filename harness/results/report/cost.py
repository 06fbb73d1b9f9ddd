"""The cost of a night, as both reports show it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from harness.core.usage import PHASES, FailedTest, LeaseRecord
from harness.results.changes.conditions import Topic
from harness.results.cost.account import Account, LeaseCost
from harness.results.cost.savings import Saving, largest_savings
from harness.results.history.records import Point, Series, Status
from harness.results.history.store import History

HEADINGS = ("GPUs", "Starts", *(phase.capitalize() for phase in PHASES), "Total")
MAX_NAMED_LAUNCHES = 3

_OF_A_SERVER = (Topic.MODEL, Topic.GIVEN, Topic.VARIABLES)


@dataclass(frozen=True)
class Cost:
    account: Account
    savings: list[Saving]

    @property
    def summary(self) -> str:
        account = self.account
        total, known = account.hours(), account.known_failure_hours
        return (
            f"{figure(total)} {account.unit} in {len(account.leases)} lease(s), of which "
            f"{figure(known)} ({known / total:.0%}) went to failures that were already known."
        )

    def rows(self) -> Iterator[tuple[str, str, list[str]]]:
        """Each with its launch and its machine."""
        for (launch, machine), account in self.account.by_launch().items():
            gpus = max(lease.usage.gpus for lease in account.leases)
            yield launch, machine, [str(gpus), *_cells(account)]

    @property
    def totals(self) -> list[str]:
        return ["", *_cells(self.account)]

    @property
    def shares(self) -> list[str]:
        hours = self.account.hours
        return ["", "", *(f"{hours(phase) / hours():.0%}" for phase in PHASES), ""]


def cost_after(history: History, after: int) -> Cost | None:
    stored = history.leases_after(after)
    account = Account.of([_lease(history, *each) for each in stored])
    return Cost(account, largest_savings(account)) if account.hours() else None


def figure(hours: float) -> str:
    if hours >= 1:
        return f"{hours:.1f}"
    return f"{hours:.4f}".rstrip("0").rstrip(".") if hours < 0.1 else f"{hours:.2f}"


def _cells(account: Account) -> list[str]:
    hours = [*map(account.hours, PHASES), account.hours()]
    return [str(len(account.leases)), *map(figure, hours)]


def _lease(history: History, launch: Series, run: Point, record: LeaseRecord) -> LeaseCost:
    known = (test for test in record.failures if _was_known(history, launch, run, test))
    return LeaseCost(
        usage=record.usage,
        machine=launch.machine,
        known_failure_s=sum(test.seconds for test in known),
        was_repeated=record.was_repeated,
        was_predicted=bool(record.failures) and _was_predicted(history, launch, run),
        server=_server(history, launch, run),
    )


def _was_known(history: History, launch: Series, run: Point, test: FailedTest) -> bool:
    """The run may have had no history to look in."""
    if test.is_known:
        return True
    results = history.results_after(launch._replace(test=test.id), -1)
    verdicts = (p for p in results if p.at <= run.at and p.status >= Status.PASSED)
    now, before = next(verdicts, None), next(verdicts, None)
    if not (now and before and before.status == Status.FAILED):
        return False
    return now.fingerprint == before.fingerprint


def _was_predicted(history: History, launch: Series, run: Point) -> bool:
    stored = next((each for each in history.memory(launch) if each.at <= run.at), None)
    if not stored or stored.at != run.at or stored.record.outcome != "oom":
        return False
    predicted = stored.record.predicted
    return predicted is not None and (predicted.headroom_gib or 0) < 0


def _server(history: History, launch: Series, run: Point) -> Hashable:
    ids = history.ids_of_conditions(launch, run)
    own = {key: id for key, id in ids.items() if key.rpartition("/")[2] in _OF_A_SERVER}
    has_flags = any(key.endswith(Topic.GIVEN) for key in own)
    return frozenset(own.items()) if has_flags else None
