"""Notice that a job is doomed or stuck, and find out why before it is killed."""
