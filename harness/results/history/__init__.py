"""Results over time, and what has changed in them."""
