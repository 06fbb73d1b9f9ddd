"""Replay a failure on this machine."""
