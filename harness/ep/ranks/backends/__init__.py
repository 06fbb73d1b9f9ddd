"""Each module has `connect`, which gives the endpoints of the ranks that this process runs."""
