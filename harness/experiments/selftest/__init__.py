"""The first command on a new machine: the other commands in turn, with a made-up model."""
