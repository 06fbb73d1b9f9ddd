"""Shared data and files."""
