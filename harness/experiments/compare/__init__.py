"""Start one launch in two ways by turns, and tell whether the second is slower."""
