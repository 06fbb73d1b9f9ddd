"""What a launch needs on disk: weights, the CPU engine and made-up models."""
