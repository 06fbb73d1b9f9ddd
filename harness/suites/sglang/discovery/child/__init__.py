"""Runs in a throw-away process with one test file, and uses only the standard library."""
