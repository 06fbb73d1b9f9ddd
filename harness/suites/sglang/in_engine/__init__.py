"""Runs in the engine's Python with one test file, and uses only the standard library."""
