"""Build the parts of the plugin that run registered tests, and register them with pytest."""

from dataclasses import dataclass

import pytest

from harness.results.history.lookup import HistoryLookup
from harness.suites.plugin.check_reporting import CheckReporting
from harness.suites.plugin.context import CONTEXT, Context
from harness.suites.plugin.dry_run import DryRun
from harness.suites.plugin.filtering import Filtering
from harness.suites.plugin.interrupts import Interrupts
from harness.suites.plugin.preflight import Preflight
from harness.suites.plugin.recorder import Recorder
from harness.suites.plugin.selection import LaunchSelection
from harness.suites.plugin.server_loss import ServerLoss
from harness.suites.plugin.servers import SERVERS, Servers
from harness.suites.plugin.session import SESSION, RunSession
from harness.suites.plugin.solo_test import SoloTest
from harness.suites.plugin.unittest_cases import UnittestCases
from harness.suites.plugin.verdicts import Verdicts


@dataclass(frozen=True)
class Parts:
    """The ones that xdist's controller works with."""

    context: Context
    preflight: Preflight
    session: RunSession


def register_parts(config: pytest.Config, run_id: str) -> Parts:
    """This may happen as late as during collection, unless `Context.is_ours`."""
    context = config.stash[CONTEXT] = Context(config, run_id)
    config.add_cleanup(context.progress.close)
    selection, interrupts = LaunchSelection(context), Interrupts(context)
    history = HistoryLookup(config.option.moe_history, context.progress.say)
    preflight = Preflight(context, selection, history)
    recorder = Recorder(context, preflight, history)
    session = config.stash[SESSION] = RunSession(
        context, selection, preflight, interrupts, recorder
    )
    servers = config.stash[SERVERS] = Servers(context, interrupts)
    parts = [
        session,
        recorder,
        selection,
        preflight,
        interrupts,
        servers,
        UnittestCases(context),
        ServerLoss(context, servers),
        Verdicts(context, servers),
        CheckReporting(context, history),
        Filtering(context),
    ]
    if config.option.moe_solo:
        parts.append(SoloTest(context))
    if config.option.moe_dry_run:
        parts.append(DryRun(context, preflight))
    for part in parts:
        config.pluginmanager.register(part)
    return Parts(context, preflight, session)
