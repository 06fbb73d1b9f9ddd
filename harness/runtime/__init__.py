"""Run watched processes on leased machines."""
