"""The memory model: what a launch needs of each GPU, worked out with no GPU."""
