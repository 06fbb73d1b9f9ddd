"""What a night cost in GPU-hours, and where that could be saved."""
