"""The pytest plugin. Its entry point is `hooks`."""

MARKER = "moe_harness"
