"""Find a fraction on the real machine, in as few starts as possible."""
