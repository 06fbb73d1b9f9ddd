"""The pytest plugin. Its entry point is `hooks`."""
