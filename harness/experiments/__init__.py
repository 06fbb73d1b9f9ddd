"""Repeat a launch to answer a question."""
