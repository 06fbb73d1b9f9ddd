"""Load the rest of the plugin once it is known that this pytest run needs it."""

import os
import sys
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.core.paths import shipped
from harness.suites.plugin.collection_paths import LAUNCH_ID, covers_folder

if TYPE_CHECKING:
    from harness.suites.plugin.parts import Parts

# Keys of what xdist's controller hands to its workers.
RUN_ID, OUT = "moe_harness_run_id", "moe_harness_out"

_MODULE_OF_REGISTER = "harness.suites.plugin.marker"


def channel_folder(out: Path, run_id: str) -> Path:
    return out / f".run-{run_id}"


class Loader:
    """The arguments usually tell. If not, the sign is that a collected file imports `register`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.run_id: str = getattr(config, "workerinput", {}).get(RUN_ID) or os.urandom(16).hex()
        self.parts: Parts | None = None

    def load_if_arguments_ask(self) -> None:
        config = self._config
        if (
            any(value for name, value in vars(config.option).items() if name.startswith("moe_"))
            or any(map(LAUNCH_ID.fullmatch, config.args))
            or covers_folder(config, config.rootpath / "registered")
            or covers_folder(config, shipped("registered"))
        ):
            self.load()

    def load(self) -> "Parts":
        if self.parts is None:
            from harness.suites.plugin.parts import register_parts

            self.parts = register_parts(self._config, self.run_id)
        return self.parts

    # After a file's import, and before its tests are parametrized.
    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self) -> None:
        self._load_if_register_is_imported()

    # For a file whose import failed, since the plugin words a bad registration's error.
    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._load_if_register_is_imported()
        return report

    def _load_if_register_is_imported(self) -> None:
        if self.parts or _MODULE_OF_REGISTER not in sys.modules:
            return
        with ExitStack() as stack:
            # Progress lines go to what is standard error at this moment.
            if capture := self._config.pluginmanager.get_plugin("capturemanager"):
                stack.enter_context(capture.global_and_fixture_disabled())
            self.load()
