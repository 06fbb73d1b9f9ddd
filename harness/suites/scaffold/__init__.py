"""What `init` adds to a folder to make it a project."""
