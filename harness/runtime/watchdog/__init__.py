"""Notice that a job has failed or is stuck, and find out why before it is killed."""
