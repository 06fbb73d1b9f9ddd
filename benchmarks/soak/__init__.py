"""The parts of fault_soak.py."""
