"""Measure rank 0 of a launch as it runs alone, and hold it against main."""
