"""Gather facts about a machine, and judge them by rules."""
