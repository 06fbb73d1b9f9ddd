"""What differs between two attempts, and which difference is the likeliest cause."""
