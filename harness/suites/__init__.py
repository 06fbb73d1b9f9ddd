"""Find, shard and run tests."""
