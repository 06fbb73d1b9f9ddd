"""Can this machine move tokens between experts? Checks and benchmarks that need no model."""
