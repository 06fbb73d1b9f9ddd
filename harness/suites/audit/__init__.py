"""Checks of a suite that need no GPU."""
