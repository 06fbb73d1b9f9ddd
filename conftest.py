"""Settings for every test in this checkout. The plugin itself loads through its entry point."""

import pytest

pytest.register_assert_rewrite("smoke_suite", "support")
