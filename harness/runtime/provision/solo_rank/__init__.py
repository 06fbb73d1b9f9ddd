"""Run rank 0 of a launch alone. All of this runs in the engine's Python."""
