"""Where a launch runs: on this machine, or on the nodes of a Slurm job."""
