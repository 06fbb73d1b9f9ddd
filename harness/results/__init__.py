"""Store and show results."""
