"""This machine: its GPUs, ports, leases and process trees."""
